"""CRPS, coverage and draws between modes, for each method on each task.

    python -m benchmarks.regression --data DropoutUncertaintyExps

--data is a checkout of github.com/yaringal/DropoutUncertaintyExps. Each method gets the best of
four settings on the first split's validation rows, and is scored on three splits. Needs the
"benchmarks" extra, and Treeffuser without its outdated pins:

    pip install einops jaxtyping ml-collections && pip install --no-deps treeffuser
"""

import numpy as np
from scipy.stats import rankdata

from ..common import Settings, create_parser, print_table, run_all, run_seeds
from .data import BRANCHES, FORECAST, SQUARE, UCI_SETS
from .methods import METHODS
from .scoring import score_method


def score_tuned(task: str, directory: str, method: str, jobs: int) -> Settings:
    """Return the method's mean scores over the splits."""
    case = {"task": task, "directory": directory, "method": method}
    choices = METHODS[method][1]
    runs = [case | {"settings": settings, "seed": 0, "is_tuning": True} for settings in choices]
    best = np.argmin([x["CRPS"] for x in run_all("regression", score_method, runs, jobs)])
    (results,) = run_seeds("regression", score_method, [case | {"settings": choices[best]}], jobs)
    return {name: np.mean([result[name] for result in results]) for name in results[0]}


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    tasks, methods = (*UCI_SETS, FORECAST, BRANCHES), options.methods
    scores = {t: [score_tuned(t, options.data, m, options.jobs) for m in methods] for t in tasks}

    rows = [[t, *(f"{x['CRPS']:.3g} / {x['coverage']:.0%}" for x in scores[t])] for t in tasks]
    ranks = rankdata([[x["CRPS"] for x in row] for row in scores.values()], axis=1).mean(0)
    print_table(["CRPS / coverage", *methods], [*rows, ["mean rank", *ranks.round(2)]])

    if "CT" in methods:
        rows = [[t, f"{scores[t][methods.index('CT')]['calibrated coverage']:.0%}"] for t in tasks]
        print_table(["CT's coverage after calibration", ""], rows)

    joint = [m for m in methods if m in ("CT", "energy score")]  # the others fit each column alone
    scores[SQUARE] = [score_tuned(SQUARE, options.data, m, options.jobs) for m in joint]
    rows = [[t, *(f"{x['between']:.1%}" for x in scores[t])] for t in (BRANCHES, SQUARE)]
    print_table(["draws between modes", *methods], rows)
