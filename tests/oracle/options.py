"""The command line that the checks against transformers have in common."""

import argparse


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, epilog="Other options are passed on to nibble serve."
    )
    parser.add_argument("--device", choices=("gpu", "sim", "cpu"), default="gpu")
    return parser


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The options for nibble serve are in `flags`."""
    options, flags = parser.parse_known_args()
    options.flags = flags
    return options
