"""The built-in sample: synthetic Bulgarian–English pairs from a small, model-written grammar.

It covers agreement in gender and number, the definite article (full for a masculine subject,
short for an object), three tenses, negation and questions.
"""

import random
from pathlib import Path
from typing import NamedTuple

from bgnmt.storage import check_replaceable, whole_folder
from bgnmt.text.english import english_article

SIZES = {"train": 6000, "dev": 200, "test": 300}
_PRESENT, _PAST, _FUTURE = range(3)


def _table(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().splitlines()]


# Gender; the singular, with the article, and in English; the same for the plural.
_PEOPLE = _table("""
    m учител учителят teacher учители учителите teachers
    m лекар лекарят doctor лекари лекарите doctors
    m студент студентът student студенти студентите students
    m съсед съседът neighbour съседи съседите neighbours
    m войник войникът soldier войници войниците soldiers
    f жена жената woman жени жените women
    f актриса актрисата actress актриси актрисите actresses
    f кралица кралицата queen кралици кралиците queens
    n дете детето child деца децата children
    n момче момчето boy момчета момчетата boys
    n момиче момичето girl момичета момичетата girls
""")
_THINGS = _table("""
    m стол стола chair столове столовете chairs
    m часовник часовника clock часовници часовниците clocks
    m телефон телефона phone телефони телефоните phones
    m чадър чадъра umbrella чадъри чадърите umbrellas
    f книга книгата book книги книгите books
    f маса масата table маси масите tables
    f кола колата car коли колите cars
    f чанта чантата bag чанти чантите bags
    n легло леглото bed легла леглата beds
    n палто палтото coat палта палтата coats
    n огледало огледалото mirror огледала огледалата mirrors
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
# Present, past and future in the singular, then in the plural; the English base, -s and past forms.
_VERBS = _table("""
    купува купи купи купуват купиха купят buy buys bought
    продава продаде продаде продават продадоха продадат sell sells sold
    вижда видя види виждат видяха видят see sees saw
    намира намери намери намират намериха намерят find finds found
    избира избра избере избират избраха изберат choose chooses chose
    взема взе вземе вземат взеха вземат take takes took
    рисува нарисува нарисува рисуват нарисуваха нарисуват draw draws drew
""")


class _Phrase(NamedTuple):
    bg: str
    en: str
    plural: bool


def _noun_phrase(rng: random.Random, subject: bool) -> _Phrase:
    gender, *forms = rng.choice(_PEOPLE if subject else _THINGS)
    plural, definite = rng.random() < 0.4, subject or rng.random() < 0.5
    noun, definite_noun, en = forms[3:] if plural else forms[:3]
    bg = definite_noun if definite else noun
    if rng.random() < 0.6:
        m, f, n, pl, english = rng.choice(_TRAITS if subject else _QUALITIES)
        adjectives = {"m": m, "f": f, "n": n, "pl": pl}
        if definite:  # the article moves from the noun to the adjective
            masculine = pl + ("ят" if subject else "я")
            adjectives = {"m": masculine, "f": f + "та", "n": n + "то", "pl": pl + "те"}
        bg, en = f"{adjectives['pl' if plural else gender]} {noun}", f"{english} {en}"
    if definite or not plural:
        en = f"{'the' if definite else english_article(en)} {en}"
    return _Phrase(bg, en, plural)


def _sentence(rng: random.Random) -> tuple[str, str]:
    who, what = _noun_phrase(rng, subject=True), _noun_phrase(rng, subject=False)
    *forms, base, with_s, past = rng.choice(_VERBS)
    tense = rng.choice([_PRESENT, _PAST, _FUTURE])
    verb = (forms[3:] if who.plural else forms[:3])[tense]
    bg_verb = f"ще {verb}" if tense == _FUTURE else verb
    auxiliary = ["do" if who.plural else "does", "did", "will"][tense]
    mood = rng.choice(["statement", "statement", "negation", "question"])
    if mood == "question":
        bg, en = f"{who.bg} {bg_verb} ли {what.bg}?", f"{auxiliary} {who.en} {base} {what.en}?"
    elif mood == "negation":
        bg = f"{who.bg} {'няма да' if tense == _FUTURE else 'не'} {verb} {what.bg}."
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
