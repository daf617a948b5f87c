from bgnmt.cli import main

main(prog_name="bgnmt")
