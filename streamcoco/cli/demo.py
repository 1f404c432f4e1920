"""`streamcoco demo`."""

import click


@click.command()
@click.option("--watch", is_flag=True, help="Keep streaming, and print the live page's address.")
def demo(watch: bool) -> None:
    """Stream a real model's answers through the real service, and compare accuracy."""
    raise click.ClickException("The demo is not built yet.")
