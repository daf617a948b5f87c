import pytest
from helpers import pairs_of

from bgnmt import UserError
from bgnmt.translating.server.service import Answer, Service

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))


def test_models_that_clash_and_faulty_options_are_refused_at_the_start(translator):
    with pytest.raises(UserError, match="Two of the models"):
        Service([translator, translator])
    with pytest.raises(UserError, match="beam cannot be 0"):
        Service([translator], beam=0)


def test_the_language_of_the_text_chooses_the_model(translator):
    service = Service([translator])
    model = service.model_for("auto", "en", SOURCES[:1])
    assert model.translate_texts([f"{SOURCES[0]}\r\n"]) == [Answer(f"{TARGETS[0]}\r\n", [], [])]
    assert service.detect(["老师买了书"])[1] == 0
    with pytest.raises(UserError, match="en to bg is not supported"):
        service.model_for("en", "bg", TARGETS[:1])
