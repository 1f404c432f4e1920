"""`streamcoco serve`."""

import click


@click.command()
def serve() -> None:
    """Run the HTTP service."""
    raise click.ClickException("The service is not built yet.")
