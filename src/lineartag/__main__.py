from lineartag.cli import main

main(prog_name="lineartag")
