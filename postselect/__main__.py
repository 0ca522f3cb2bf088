from postselect.cli import main

main(prog_name="postselect")
