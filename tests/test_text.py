"""Strings and bytes, read in place."""

from language_support import check_native
from support import check

WORDS = "kitten", "sitting", "", "naïve Ünï", "日本語 text 😀"


def test_edit_distance():
    def distance(a, b):
        row = list(range(len(b) + 1))
        for i, x in enumerate(a, 1):
            corner, row[0] = row[0], i
            for j in range(1, len(b) + 1):
                corner, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, corner + (x != b[j - 1]))
        return row[-1]

    check_native(distance, *((a, b) for a in WORDS for b in WORDS))


def test_characters():
    def profile(text, mark):
        vowels = digits = total = 0
        for c in reversed(text):
            vowels += c in "aeiouï語"
            digits += c.isdigit() + 2 * c.isupper() + 4 * c.isspace() + 8 * (c == mark)
            total += ord(chr(ord(c) + 1)) + ("a" <= c < "n")
        return vowels, digits, total

    check_native(profile, *((word + " 4٣", mark) for word in WORDS for mark in ("t", "tt")))


def test_slicing_searching_and_hashing():
    def search(text, i, j):
        part = text[i:j]
        found = text.find(part), text.count("t"), part in text[::-1], text.startswith((part, "k"))
        return part, text[:i], text[j:], found, hash(part), part < text, text.partition("t")

    limits = (1, 4), (-3, -1), (4, 2), (-50, 50), (50, 60)
    check_native(search, *((word, i, j) for word in WORDS for i, j in limits))


def test_word_counts():
    def count(text):
        counts = {}
        for line in text.splitlines():
            for word in line.split():
                word = word.strip(".,")
                counts[word] = counts.get(word, 0) + 1
        return counts

    check_native(count, ("a rose is a rose,\nis a rose.",))


def test_building():
    def build(text, n):
        kept = grown = text
        for i in range(n):
            grown += text[i % len(text)].upper() + str(i)
            if i == 5:
                kept = grown
        return kept, grown, "-".join(c.lower() for c in text), text * 2, text.replace("t", "")

    check_native(build, ("Straße", 20), level="COMPATIBLE")


def test_bytes():
    def checksum(data, out):
        total = 0
        for i, byte in enumerate(data):
            total += byte * out[-1 - i]
            out[i] = total % 256
        return total, data[1:3], data.find(b"c"), 99 in data, data == b"abc"

    check_native(checksum, (b"abc\xff" * 5, bytearray(range(1, 31))))


def test_errors():
    def fail(text, i, out):
        out[0] = i
        return text[i], ord(text[:i]), text.index("b"), chr(i - 1)

    check(fail, *((t, i, bytearray(1)) for t, i in [("ab", 1), ("ab", 2), ("abc", 2), ("ac", 1)]))
    check(fail, ("ab", 256, bytearray(1)), ("ab", 1, bytearray()))
