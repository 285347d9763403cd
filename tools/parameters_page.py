"""Writes docs/parameters.md from the settings' definitions: python -m tools.parameters_page"""

from __future__ import annotations

import json
from pathlib import Path

from registration_ros.config.node import NodeSettings
from registration_ros.config.schema import SettingsGroup
from registration_ros.config.settings import Settings

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"

_INTRODUCTION = """\
<!-- Made by `python -m tools.parameters_page`. Edit the definitions in registration_ros/config/. -->
# Parameters

The defaults are meant to work: most vehicles set only `map_path`. One file serves the node (`--params-file`, or
`params_file:=` in a launch file) and the offline commands (`--config`). `config/` has three examples.

```yaml
/**:
  ros__parameters:
    map_path: /maps/hall.pcd
    initial_pose: [12, 3.5, 0, 0, 0, 1.57]
```

Units are metres, radians and seconds. `1` may stand for `1.0`. An unknown name or a value out of range stops the
start, with exit status 2. A *live* parameter can be changed with `ros2 param set`; a change that is refused gives its
reason and alters nothing. The node shows an empty list as `[""]`, since ROS has no type for `[]`.
"""


def _table(group: type[SettingsGroup]) -> str:
    rows = ["| name | default | range | live | meaning |", "|---|---|---|---|---|"]
    for name, definition in group.definitions().items():
        limits = "{:g} to {:g}".format(*definition.limits) if definition.limits else ""
        live = "yes" if definition.live else "no"
        rows.append(f"| `{name}` | `{json.dumps(definition.default)}` | {limits} | {live} | {definition.help} |")
    return "\n".join(rows)


def page() -> str:
    return f"{_INTRODUCTION}\n## Localization\n\n{_table(Settings)}\n\n## The node only\n\n{_table(NodeSettings)}\n"


if __name__ == "__main__":
    PAGE.write_text(page())
