"""Score a model or its translations by BLEU and chrF. This is `bgnmt evaluate`."""

from bgnmt.cli.evaluating import evaluate

if __name__ == "__main__":
    evaluate()
