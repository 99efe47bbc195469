"""Print pip constraints that hold each dependency to the first release series that we allow."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if ">=" in requirement:
        name, version = re.sub(r"\[.*\]", "", requirement).split(">=")
        print(f"{name}=={version if '.' in version else version + '.0'}.*")
