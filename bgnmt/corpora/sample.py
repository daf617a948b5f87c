"""The built-in sample: synthetic Bulgarian–English pairs from a small, model-written grammar.

It covers agreement in gender and number, the definite article (full for a masculine subject,
short for an object), three tenses, negation and questions.
"""

import random
from pathlib import Path
from typing import NamedTuple

from bgnmt.storage import check_replaceable, whole_folder

SIZES = {"train": 6000, "dev": 200, "test": 300}


def _table(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().splitlines()]


# Gender; singular, with the article, plural, with the article; the English singular and plural.
_PEOPLE = _table("""
    m учител учителят учители учителите teacher teachers
    m лекар лекарят лекари лекарите doctor doctors
    m студент студентът студенти студентите student students
    m съсед съседът съседи съседите neighbour neighbours
    m войник войникът войници войниците soldier soldiers
    f жена жената жени жените woman women
    f актриса актрисата актриси актрисите actress actresses
    f кралица кралицата кралици кралиците queen queens
    n дете детето деца децата child children
    n момче момчето момчета момчетата boy boys
    n момиче момичето момичета момичетата girl girls
""")
_THINGS = _table("""
    m стол стола столове столовете chair chairs
    m часовник часовника часовници часовниците clock clocks
    m телефон телефона телефони телефоните phone phones
    m чадър чадъра чадъри чадърите umbrella umbrellas
    f книга книгата книги книгите book books
    f маса масата маси масите table tables
    f кола колата коли колите car cars
    f чанта чантата чанти чантите bag bags
    n легло леглото легла леглата bed beds
    n палто палтото палта палтата coat coats
    n огледало огледалото огледала огледалата mirror mirrors
""")
# Masculine, feminine, neuter, plural; English.
_TRAITS = _table("""
    млад млада младо млади young
    висок висока високо високи tall
    уморен уморена уморено уморени tired
    щастлив щастлива щастливо щастливи happy
    умен умна умно умни clever
""")
_QUALITIES = _table("""
    нов нова ново нови new
    стар стара старо стари old
    голям голяма голямо големи big
    малък малка малко малки small
    червен червена червено червени red
    скъп скъпа скъпо скъпи expensive
""")
# Present, past and future, each singular and plural; the English base, -s and past forms.
_VERBS = _table("""
    купува купуват купи купиха купи купят buy buys bought
    продава продават продаде продадоха продаде продадат sell sells sold
    вижда виждат видя видяха види видят see sees saw
    намира намират намери намериха намери намерят find finds found
    избира избират избра избраха избере изберат choose chooses chose
    взема вземат взе взеха вземе вземат take takes took
    рисува рисуват нарисува нарисуваха нарисува нарисуват draw draws drew
""")


class _Phrase(NamedTuple):
    bg: str
    en: str
    plural: bool


def _noun_phrase(rng: random.Random, subject: bool) -> _Phrase:
    gender, *forms = rng.choice(_PEOPLE if subject else _THINGS)
    plural, definite = rng.random() < 0.4, subject or rng.random() < 0.5
    bg, en = forms[2 * plural + definite], forms[4 + plural]
    if rng.random() < 0.6:
        adjective = rng.choice(_TRAITS if subject else _QUALITIES)
        form = 3 if plural else "mfn".index(gender)
        word = adjective[form]
        if definite:  # the article moves from the noun to the adjective
            masculine = adjective[3] + ("ят" if subject else "я")
            word = [masculine, word + "та", word + "то", word + "те"][form]
        bg, en = f"{word} {forms[2 * plural]}", f"{adjective[4]} {en}"
    article = "the " if definite else "" if plural else "an " if en[0] in "aeiou" else "a "
    return _Phrase(bg, article + en, plural)


def _sentence(rng: random.Random) -> tuple[str, str]:
    who, what = _noun_phrase(rng, subject=True), _noun_phrase(rng, subject=False)
    *forms, base, with_s, past = rng.choice(_VERBS)
    tense = rng.randrange(3)
    verb = forms[2 * tense + who.plural]
    bg_verb = f"ще {verb}" if tense == 2 else verb
    auxiliary = ["do" if who.plural else "does", "did", "will"][tense]
    mood = rng.choice(["statement", "statement", "negation", "question"])
    if mood == "question":
        bg, en = f"{who.bg} {bg_verb} ли {what.bg}?", f"{auxiliary} {who.en} {base} {what.en}?"
    elif mood == "negation":
        bg = f"{who.bg} {'няма да' if tense == 2 else 'не'} {verb} {what.bg}."
        en = f"{who.en} {auxiliary} not {base} {what.en}."
    else:
        en_verb = [base if who.plural else with_s, past, f"will {base}"][tense]
        bg, en = f"{who.bg} {bg_verb} {what.bg}.", f"{who.en} {en_verb} {what.en}."
    return bg.capitalize(), en.capitalize()


def sample_pairs() -> dict[str, list[tuple[str, str]]]:
    """Return the train, dev and test pairs. No sentence occurs twice."""
    rng = random.Random(0)
    distinct: dict[str, str] = {}
    while len(distinct) < sum(SIZES.values()):
        distinct.setdefault(*_sentence(rng))
    pairs = iter(distinct.items())
    return {split: [next(pairs) for _ in range(size)] for split, size in SIZES.items()}


def write_sample(folder: Path) -> None:
    """Write train, dev and test, each as .bg and .en."""
    files = {
        f"{split}.{language}": "".join(pair[side] + "\n" for pair in pairs).encode()
        for split, pairs in sample_pairs().items()
        for side, language in enumerate(["bg", "en"])
    }
    unchanged = [
        p.name for p in folder.glob("*") if p.is_file() and p.read_bytes() == files.get(p.name)
    ]
    check_replaceable(folder, unchanged)
    with whole_folder(folder) as draft:
        for name, text in files.items():
            (draft / name).write_bytes(text)
