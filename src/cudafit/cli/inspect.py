"""cudafit inspect"""

from typing import TYPE_CHECKING

import click

from cudafit.cli.index_options import index_flags
from cudafit.cli.options import artifacts_argument, output_options

if TYPE_CHECKING:
    from cudafit.inputs.options import IndexOptions


@click.command("inspect")
@artifacts_argument
@index_flags
@click.option("-v", "--verbose", is_flag=True, help="List every binary, and what it links.")
@output_options
def command(
    artifacts: tuple[str, ...], index_options: "IndexOptions", verbose: bool, output: str
) -> int:
    """Show what software holds, and the GPUs and drivers it runs on.

    ARTIFACT is as for `check`.
    """
    from cudafit.inputs.opening import open_artifacts
    from cudafit.inspecting import inspect_opened
    from cudafit.report.output import show_inspection
    from cudafit.report.progress import show_progress

    show_progress()
    show_inspection(inspect_opened(open_artifacts(artifacts, index_options)), output, verbose)
    return 0
