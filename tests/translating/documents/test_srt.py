from sample_documents import SRT, rewriting

from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import translate_document


def test_subtitles_keep_their_times_and_share_out_a_sentence():
    model = rewriting(romanize)
    assert translate_document(model, SRT, "srt").text == romanize(SRT)
    assert model.passages[1:] == [["Кой е?"], ["Аз съм."], ["Това изречение продължава тук."]]


def test_a_pause_or_a_named_speaker_begins_a_new_subtitle_passage():
    text = "1\n00:00:01,000 --> 00:00:02,000\nИВАН: Здравей\nМАРИЯ: Как си\n\n"
    text += "2\n00:10:00,000 --> 00:10:02,000\nпосле в\n10:30 тръгнахме\n"
    model = rewriting(romanize)
    assert translate_document(model, text, "srt").text == romanize(text)
    assert model.passages == [["ИВАН: Здравей"], ["МАРИЯ: Как си"], ["после в 10:30 тръгнахме"]]
