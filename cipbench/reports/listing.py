"""The text of `cipbench list`."""

import json
from typing import Any


def listing(plugins: dict[str, Any]) -> str:
    lines = []
    for kind in filter(plugins.get, ("problems", "methods", "scores")):
        hint = f" (--set {kind[:-1]}.KEY=VALUE; presets change defaults)" * (kind != "scores")
        lines += [kind.capitalize() + hint, ""]
        for name, plugin in plugins[kind].items():
            needs = f" Needs: {', '.join(plugin['needs'])}." if plugin.get("needs") else ""
            lines.append(f"  {name}: {plugin['summary']}{needs}")
            lines += [_option(key, option) for key, option in plugin["options"].items()]
        lines.append("")
    lines += [f"Plugin '{name}' failed to load: {why}" for name, why in plugins["broken"].items()]
    return "\n".join(lines).rstrip()


def _option(key: str, option: dict[str, Any]) -> str:
    default = option["default"]
    setting = f"{key}={default if isinstance(default, str) else json.dumps(default)}"
    choices = f" ({'|'.join(map(str, option['choices']))})" if option["choices"] else ""
    scope = "sampling: " if option["affects"] == "sample" else ""
    return f"      {setting:<26} {scope}{option['description']}{choices}".rstrip()
