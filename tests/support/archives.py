import io
import json
import tarfile

from tests.support import objects


def manifest(name):
    return json.dumps(objects.config_map(name)).encode()


def tar(files, mode="w:gz"):
    """Bytes are a file's content, and a string is a link's target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, str):
                header.type, header.linkname, content = tarfile.SYMTYPE, content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()
