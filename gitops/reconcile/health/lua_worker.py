"""The process that runs Lua. It reads a script and an object from each line of its input, and answers with one line."""

import json
import re
import signal
import sys
from typing import Any

_SECONDS, _MEMORY, _LONGEST_MESSAGE = 1.0, 64 * 2**20, 2000
# Argo CD's Lua is 5.1 with `goto`. Lua 5.2 comes closest, given the few functions that it dropped.
_SANDBOX = b"""
local source, obj = ...
local env = {obj = obj, unpack = table.unpack, print = function() end}
for name in ([[assert error getmetatable ipairs math next pairs pcall rawequal rawget rawset select setmetatable string
table tonumber tostring type xpcall]]):gmatch("%w+") do
  env[name] = _G[name]
end
local function date(format, time)
  local spelt = {F = "%Y-%m-%d", T = "%H:%M:%S", D = "%m/%d/%y", R = "%H:%M"}
  return os.date(((format or "%c"):gsub("%%(.)", spelt)), time)
end
env._G, env.os = env, {time = os.time, date = date}
env.require = function(name) return env[name] or error("there is no module " .. tostring(name), 2) end
table.getn = function(list) return #list end
table.maxn = function(list)
  local most = 0
  for key in pairs(list) do if type(key) == "number" and key > most then most = key end end
  return most
end
math.mod, string.gfind, string.dump = math.fmod, string.gmatch, nil
local script, failure = load(source, "=script", "t", env)
if not script or not obj then return failure or false, false, false end
local is_done, result = pcall(script)
if not is_done then return tostring(result), false, false end
if result == nil or type(result) == "table" and next(result) == nil then return false, false, false end
if type(result) ~= "table" then return false, type(result), false end
return false, tostring(result.status), tostring(result.message or "")
"""
# A long string or comment, a line comment, or a quoted string, which is the only place where escapes count.
_TOKEN = re.compile(r"""(?:--)?\[(=*)\[.*?\]\1\]|--[^\n]*|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""", re.DOTALL)
_ESCAPE = re.compile(r"""(\\[abfnrtv\\"'\d\r\n])|\\""")


def _as_lua_52(script: str) -> str:
    """Lua 5.1 reads an unknown escape as the character itself, and 5.2 rejects it."""
    return _TOKEN.sub(lambda token: _ESCAPE.sub(r"\1", token[0]) if token[2] else token[0], script)


def _evaluate(script: str, manifest: Any) -> dict[str, str]:
    from lupa.lua52 import LuaError, LuaRuntime

    lua = LuaRuntime(encoding=None, register_eval=False, register_builtins=False, max_memory=_MEMORY)

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return lua.table_from({converted(key): converted(child) for key, child in value.items()})
        if isinstance(value, list):
            return lua.table_from([converted(item) for item in value if item is not None])
        return value.encode(errors="replace") if isinstance(value, str) else value

    try:
        results = lua.execute(_SANDBOX, converted(_as_lua_52(script)), converted(manifest))
    except (LuaError, MemoryError):
        return {"error": "not enough memory"}
    texts = ((text or b"")[:_LONGEST_MESSAGE].decode(errors="replace") for text in results)
    return dict(zip(("error", "status", "message"), texts, strict=True))


if __name__ == "__main__":
    for line in sys.stdin:
        # The timer counts processor time, and its signal ends the process even inside a C function.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        print(json.dumps(_evaluate(*json.loads(line))), flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
