"""The Flex Template's entry point. Dataflow passes the template's parameters, and Beam's options, as flags."""

import argparse
import sys

from tfrebuild.cli import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--overwrite", choices=["true", "false"], default="false")
    given, beam_options = parser.parse_known_args()
    sys.argv[1:] = ["run", given.config, "--no-wait", *["--overwrite"] * (given.overwrite == "true"), *beam_options]
    main()
