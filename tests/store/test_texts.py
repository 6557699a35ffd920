import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tsbatch.store.texts import TextGroups, Texts


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=5), min_size=1), st.data())
def test_packed_texts_behave_as_the_list(texts, data):
    packed = Texts.of(texts)
    rows = data.draw(st.lists(st.integers(0, len(texts) - 1)))
    cut = data.draw(st.integers(0, len(texts)))
    assert (list(packed), packed[-1], packed[::2]) == (texts, texts[-1], texts[::2])
    groups = TextGroups.of([texts[:cut], texts[cut:]])
    assert list(Texts.joined(groups[::-1])) == texts[cut:] + texts[:cut]
    assert list(packed.take(np.array(rows, int), 6)) == [
        texts[row].encode()[:6].decode(errors="ignore") for row in rows
    ]
