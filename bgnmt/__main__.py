from bgnmt.cli.program import run

run(name="bgnmt")
