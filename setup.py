from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="bgnmt",
    version="0.1.0",
    description="Train and run Bulgarian-English translation models with DeepSpeed",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["bgnmt*"]),
        "bgnmt.recipe.built_in",
        "bgnmt.sweeps",
        "bgnmt.ds_configs",
        "bgnmt.slurm",
    ],
    package_dir={"bgnmt.ds_configs": "ds_configs", "bgnmt.slurm": "slurm"},
    package_data={"": ["py.typed", "*.toml", "*.json", "*.html", "*.sh", "*.md"]},
    install_requires=[
        "babel>=2.14",
        "click>=8.2",
        # Only training needs DeepSpeed. The optimizer relies on how this series lays out ZeRO.
        "deepspeed>=0.20.4,<0.21; sys_platform == 'linux'",
        "fsspec>=2025.1",
        "hjson>=3.1",
        "jinja2>=3.1",
        "markdown-it-py>=3",
        "matplotlib>=3.8",
        "mdit-py-plugins>=0.4",
        "numpy>=2",
        "openpyxl>=3.1",
        "polib>=1.2",
        "psutil>=5.9",
        "pyarrow>=16",
        "pycld2>=0.42",
        "pydantic>=2.7",
        "regex>=2024.4",
        "sacrebleu>=2.4",
        "safetensors>=0.4",
        "sentencepiece>=0.2",
        "srt>=3.5",
        "tenacity>=8.2",
        "tensorboard>=2.18",
        # Speed on a CPU rests on some of torch's private and deprecated operators.
        "torch>=2.11,<2.15",
        "tqdm>=4.66",
        "webdataset>=1.0",
    ],
    extras_require={
        "nltk": ["nltk>=3.9"],
        "remote": ["aiohttp>=3.10", "s3fs>=2025.1"],
        "serve": ["python-multipart>=0.0.18", "starlette>=0.47", "uvicorn>=0.30"],
        "test": [
            "bgnmt[nltk,remote,serve]",
            "ctranslate2",  # this and transformers load exported models
            "flask",  # these three are an S3 server
            "flask-cors",
            "moto[s3]>=5",
            "hypothesis",
            "libretranslatepy",  # a client of the server
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "requests",
            "ruff",
            "transformers",
        ],
    },
    entry_points={"console_scripts": ["bgnmt = bgnmt.cli.program:run"]},
)
