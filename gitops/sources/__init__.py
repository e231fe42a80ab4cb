"""From a location to an immutable tree of files, and from that to documents that know their `file:line`."""
