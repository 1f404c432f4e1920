from streamcoco.cli import main

main(prog_name="streamcoco")
