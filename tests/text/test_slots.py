import pytest

from bgnmt.text.slots import copied_items


@pytest.mark.parametrize(
    "item",
    [
        *("https://пример.бг/a_(b)?c=1", "www.example.com", "ivan.petrov@example.bg", "@иван"),
        *("%1$s", "%(name)s", "%d", "{count}", "{{ user.name }}", "$HOME", "`ls -l`", "--force"),
        *("/etc/hosts", "+359 2 123 4567", "👩‍💻", "🇧🇬", "Microsoft", "Le Monde"),
        *("COVID-19", "C++"),
    ],
)
def test_items_are_found_whole(item):
    assert copied_items(f"Вижте {item}, моля.", "bg") == [item]


def test_an_address_after_a_name_is_an_item_of_its_own():
    assert copied_items("На Google https://a.bg/x e.", "bg") == ["Google", "https://a.bg/x"]


def test_foreign_words_depend_on_the_language():
    assert copied_items("See Москва and Paris, 5% up.", "en") == ["Москва"]
    assert copied_items("コーヒーはGoogleです", "ja") == ["Google"]
