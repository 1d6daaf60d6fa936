from tests.cli.conftest import cli, run  # noqa: F401 (fixtures)
