"""Draw the README's figure: ``python docs/images/comparison.py``."""

from pathlib import Path

import cigan_plugin as cigan


def main() -> None:
    table, truth = cigan.simulate.nonlinear_graph(8, seed=0)
    graphs = {
        "PC with Fisher-z": cigan.discover(table, "fisherz", algorithm="pc"),
        "discover(table)": cigan.discover(table),
    }
    axes = cigan.compare(graphs, truth=truth).plot()
    axes[0].figure.savefig(Path(__file__).with_suffix(".png"), dpi=150)


if __name__ == "__main__":
    main()
