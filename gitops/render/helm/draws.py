"""Records each random value that Helm draws while it renders, and can make it use an earlier value instead.

The helper of each call asks for its value with `lookup`. If there is none, it calls the real function and reports the
result in the same way. `api_server` passes both on to a `DrawRecorder`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from gitops.render.helm.calls import ARITIES, CERTIFICATES, DERIVED, NOW, TEXTS, TIME_LAYOUT, Site
from gitops.render.helm.queries import signal

Turn = tuple[str, int]  # A site, and how many times it had run before.


class Draw(Struct, frozen=True, array_like=True):
    turn: Turn
    function: str
    arguments: str  # In JSON.
    value: str  # A certificate is JSON, with `Cert` and `Key`.

    @property
    def is_text(self) -> bool:
        return self.function in TEXTS or self.function == DERIVED


class DrawRecorder:
    """Records the draws of one render. A `known` one is replayed if its arguments match, a `forced` one always."""

    def __init__(self, known: Iterable[Draw] = (), forced: Mapping[Turn, str] | None = None) -> None:
        self.known, self.forced = {draw.turn: draw for draw in known}, forced or {}
        self.draws: list[Draw] = []
        self._turns = Counter[str]()

    def restart(self, prefix: str) -> None:
        """Forgets the turns of one chart, whose next render then gets the same values again."""
        self.known |= {draw.turn: draw for draw in self.draws if draw.value}
        self.draws = [draw for draw in self.draws if not draw.turn[0].startswith(prefix)]
        self._turns = Counter({site: count for site, count in self._turns.items() if not site.startswith(prefix)})

    def ask(self, site: str, function: str, arguments: str) -> str | None:
        turn = site, self._turns[site]
        self._turns[site] += 1
        known = self.known.get(turn)
        is_same_call = known is not None and (known.function, known.arguments) == (function, arguments)
        value = self.forced.get(turn, known.value if known and is_same_call else None)
        self.draws.append(Draw(turn, function, arguments, value or ""))
        return value

    def report(self, value: str) -> None:
        last = self.draws.pop()
        self.draws.append(Draw(last.turn, last.function, last.arguments, value))


def helper_of(site: Site) -> str:
    function = site.call.function
    operands = [f"(index . {number + 1})" for number in range(ARITIES.get(function, 1))]
    arguments = list(operands)
    if function.startswith("genSignedCert"):
        # A certificate has become a map on its way through a helper. The CA's key is not recorded.
        operands[4] = "(buildCustomCert (b64enc (index . 5).Cert) (b64enc (index . 5).Key))"
        arguments[4] = "(index . 5).Cert"
    elif function in ("encryptAES", "shuffle", DERIVED):
        arguments = ["(toJson . | sha256sum)"]
    call = operands[0] if function == DERIVED else f"{function} {' '.join(operands)}"
    encoder = "toJson" if function in CERTIFICATES else f"date `{TIME_LAYOUT}`" if function == NOW else "toString"
    ask = signal("Ask", f"list `{site.name}` `{function}` (list {' '.join(arguments)} | toJson)")
    return (
        f"{{{{ with {ask} }}}}{{{{ .value }}}}{{{{ else }}}}{{{{ $value := {call} | {encoder} }}}}"
        f"{{{{ $_ := {signal('Report', 'list $value')} }}}}{{{{ $value }}}}{{{{ end }}}}"
    )
