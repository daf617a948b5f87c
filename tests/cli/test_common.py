"""Nothing that a user typed is ignored. The first tests cover every option of every command."""

import ast
import inspect

import click
import pytest
from helpers import bgnmt, finish, refusal, start, write_lines

from bgnmt.cli import main
from bgnmt.cli.common import Command, print_table

OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[-1]}")
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not (option.is_flag or option.hidden)
]
NUMBERS = (click.types.IntParamType, click.types.FloatParamType)
SCORE_FILES = ["evaluate", "--hypotheses", "a", "--reference", "b"]


def value_types(option):
    return getattr(option.type, "types", [option.type] * abs(option.nargs))


def typed(option, value="1"):
    """Return the option as a user would type it."""
    values = [getattr(kind, "choices", [value])[0] for kind in value_types(option)]
    return [option.opts[0], *values]


def required(name, besides):
    """Return what a command needs in order to be parsed."""
    words = []
    for parameter in main.commands[name].params:
        if parameter.required and parameter is not besides:
            words += typed(parameter)[isinstance(parameter, click.Argument) :]
    return words


def test_every_command_has_the_checks():
    assert all(isinstance(command, Command) for command in main.commands.values())


@pytest.mark.parametrize("name", main.commands)
def test_a_command_reads_all_that_it_is_given(name):
    (function,) = ast.parse(inspect.getsource(main.commands[name].callback)).body
    given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    assert given <= {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}


@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_an_option_given_twice_is_passed_on_twice_or_refused(name, option):
    words = [*required(name, option), *typed(option, "1"), *typed(option, "2")]
    if option.multiple:
        assert len(main.commands[name].make_context(name, words).params[option.name]) == 2
    else:
        assert "is given 2 times" in refusal(name, *words)


@pytest.mark.parametrize(
    ("name", "option"),
    [p for p in OPTIONS if any(isinstance(kind, NUMBERS) for kind in value_types(p.values[1]))],
)
def test_an_absurd_number_is_refused_by_its_options_name(name, option):
    for number in ("nan", "inf", "-inf", "9" * 23):
        message = refusal(name, *required(name, option), *typed(option, number))
        assert max(option.opts, key=len) in message.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["recipe", "--set", "train.seed=1", "--set", "train.seed=2"], "train.seed twice"),
        ([*SCORE_FILES, "--encoding", "c=utf-16"], "c, which is not one of the input files"),
        ([*SCORE_FILES, "--report", "r", "--encoding", "r=utf-16"], "not one of the input files"),
        ([*SCORE_FILES, "--encoding", "utf-8", "--encoding", "cp1251"], "two encodings"),
        ([*SCORE_FILES, "--encoding", "rot13"], "no encoding rot13"),
        ([*SCORE_FILES, "--beam", "2"], "--beam has no effect"),
        ([*SCORE_FILES, "--precision", "fp32"], "--precision has no effect"),
        ([*SCORE_FILES, "--change", "typos"], "--change has no effect"),
        ([*SCORE_FILES, "--columns", "1,2"], "--columns has no effect"),
        ([*SCORE_FILES, "--source", "s", "--corpus", "c.tmx"], "not both"),
        (["score", "model", "--source", "s", "--corpus", "c.tmx"], "or give --corpus"),
        ([*SCORE_FILES, "-o", "out"], "--output has no effect"),
        (["compare", "a", "b", "--reference", "b", "--device", "cpu"], "--device has no effect"),
        (["translate", "model", "--seed", "1"], "--seed has no effect"),
        (["translate", "model", "--format", "html", "--column", "a"], "--column has no effect"),
        (["translate", "model", "-i", "a.md", "--n-best", "2"], "--n-best has no effect"),
        (["serve", "model", "--encoding", "cp1251"], "--encoding has no effect"),
        (["translate", "model", "--temperature", "1e-40"], "--temperature"),
        (["translate", "model", "--length-penalty", "400"], "--length-penalty"),
    ],
)
def test_what_would_be_ignored_is_refused(words, message):
    assert message in refusal(*words)


def test_a_job_script_can_choose_the_device_for_any_use(monkeypatch):
    monkeypatch.setenv("BGNMT_DEVICE", "cuda")
    write_lines("a", ["one two three four"])
    assert "BLEU 100" in bgnmt("evaluate", "--hypotheses", "a", "--reference", "a").stdout


@pytest.mark.parametrize(("closing", "stream"), [("<&-", "input"), (">&-", "output")])
def test_a_closed_stream_gets_a_message(closing, stream):
    _, message = finish(start("bash", "-c", f"bgnmt translate model {closing}"), status=1)
    assert message.startswith(f"Error: Standard {stream} is closed.")


def test_a_table_is_aligned(capsys):
    print_table([("Name", "BLEU"), ("a", 1.5)])
    assert capsys.readouterr().out == "Name  BLEU\na     1.5\n"
