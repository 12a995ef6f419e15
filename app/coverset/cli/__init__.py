"""The command line. Commands import what is heavy only when they run, so that `--help` is quick."""

import sys

import typer
from pydantic import ValidationError

from coverset.cli import keys
from coverset.cli.adapt import adapt, retire
from coverset.cli.calibrate import activate, calibrate
from coverset.cli.evaluate import evaluate
from coverset.cli.importing import import_model
from coverset.cli.operate import audit, backup, move_store, openapi, purge, serve, worker
from coverset.cli.output import print_error
from coverset.cli.predict import predict
from coverset.cli.train import train
from coverset.cli.tune import tune
from coverset.cli.validate import validate
from coverset.cli.watch import watch
from coverset.errors import CoversetError

app = typer.Typer(
    help="Sets of diagnoses for pathology images, with a coverage guarantee for every class.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FOR_MODELS = (serve, adapt, predict, calibrate, activate, validate, evaluate, train, tune, retire)
for command in (*_FOR_MODELS, watch, worker, audit, backup, purge, move_store, openapi):
    app.command()(command)
app.command("import")(import_model)
app.add_typer(keys.app, name="keys")


def main() -> None:
    try:
        app()
    except (CoversetError, ValidationError, OSError) as error:
        print_error(error)
        sys.exit(1)
