from skytally.cli.app import main
from skytally.cli.process import run_as_program


def program() -> None:
    run_as_program(main)


if __name__ == "__main__":
    program()
