"""Where the examples find their data and leave their figures."""

from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent


def read(name):
    """A public data set. data/README.md gives its source."""
    return pd.read_csv(HERE / "data" / f"{name}.csv")


def save(axes, name):
    (HERE / "figures").mkdir(exist_ok=True)
    axes[0].figure.savefig(HERE / "figures" / f"{name}.png", dpi=130)
