import codecs

import pytest

from mmfit.core.text import decode_file


@pytest.mark.parametrize(
    'text, mark, encoding',
    [
        ("root = '数据'", b'', 'utf-8'),
        ("root = '数据'", codecs.BOM_UTF8, 'utf-8'),
        ("root = '数据'", codecs.BOM_UTF16_LE, 'utf-16-le'),
        ("root = '数据'", codecs.BOM_UTF16_BE, 'utf-16-be'),
        ("root = '数据'", b'', 'gb18030'),
        ("root = 'café'", b'', 'latin-1'),
    ],
)
def test_the_text_comes_with_what_encodes_it_again(text, mark, encoding):
    assert decode_file(mark + text.encode(encoding)) == (text, mark, encoding)


def test_a_file_cut_inside_a_character_loses_no_byte():
    content = codecs.BOM_UTF16_LE + b'a\x00b'
    text, mark, encoding = decode_file(content)
    assert mark + text.encode(encoding) == content
