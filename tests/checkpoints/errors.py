"""Print the parity tables of docs/checkpoints.md: python -m tests.checkpoints.errors"""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.checkpoints import test_transformers as esmfold2
from tests.checkpoints.cases import CASES


def worst(errors, gradients):
    return max(error for name, error in errors.items() if name.startswith("grad.") == gradients)


def main():
    print("| Fixture | Upstream in | float32 outputs | gradients | float64 outputs | gradients |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for case in CASES:
        by_dtype = [case.errors(case.results(case.model(dtype=d))) for d in ("float32", "float64")]
        cells = [f"{worst(errors, g)[0]:.0e}" for errors in by_dtype for g in (False, True)]
        print(f"| `{case.name}` | {case.facts['computed_in']} | {' | '.join(cells)} |")
    print("\n| `transformers` module | Outputs | Gradients |\n| --- | ---: | ---: |")
    with TemporaryDirectory() as folder:
        model = esmfold2.Model(Path(folder))
        for part in esmfold2.PARTS:
            errors = esmfold2.errors(model, part)
            name = part.__name__.replace("_", " ").capitalize()
            print(f"| {name} | {worst(errors, False):.0e} | {worst(errors, True):.0e} |")


if __name__ == "__main__":
    main()
