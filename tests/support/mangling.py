"""Damage for fuzzers to do to good bytes."""

_WORDS = [b"\x00" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x00\x00\x00\x80", b"\x01", b"-1", b"1e999", b"[" * 2000]


def mangle(data, chance):
    """Flip bits, overwrite with extreme values, cut or repeat, one to three times."""
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, way = chance.randrange(len(data) + 1), chance.randrange(6)
        if way < 3 and at < len(data):
            data[at] ^= 1 << chance.randrange(8)
        elif way == 3:
            word = chance.choice(_WORDS)
            data[at : at + len(word)] = word
        elif way == 4:
            del data[at : at + chance.choice([1, 4, len(data)])]
        else:
            data[at:at] = data[at : at + chance.randint(1, 16)]
    return bytes(data)
