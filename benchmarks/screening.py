"""False discoveries and causes found by `screen`, on tables like the GCIT paper's genetic study.

python -m benchmarks.screening [--quick]
"""

import pandas as pd

import cigan_plugin as cigan
from benchmarks.common import (
    create_argument_parser,
    get_code_version,
    report_table,
    run_with_ledger,
)


def evaluate_screen(test, seed):
    table, causes = cigan.simulate.mutations(seed=seed)
    result = cigan.screen(table, "response", test, progress=False)
    discoveries = set(result.variable[result.q_value <= 0.1])
    return {
        "false discovery rate": len(discoveries - set(causes)) / max(len(discoveries), 1),
        "fraction of causes found": len(discoveries & set(causes)) / len(causes),
    }


def main():
    options = create_argument_parser(__doc__).parse_args()
    tasks = [(t, seed) for t in ("gcit", "rcit") for seed in range(1 if options.quick else 3)]
    results = run_with_ledger(
        "screening", evaluate_screen, tasks, lambda test, _: get_code_version(test), options.jobs
    )
    metrics = pd.DataFrame(results.values(), index=pd.Index([t for t, _ in tasks], name="test"))
    report_table("Discoveries at a q-value of 0.1", metrics.groupby("test").mean())


if __name__ == "__main__":
    main()
