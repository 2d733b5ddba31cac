"""Gets JSON that follows a schema from a model, through ctypes.

python3 extract.py PREFIX/lib/libtokmill.so HuggingFaceTB/SmolLM2-360M-Instruct "Ada Lovelace died at 36."
"""

import ctypes
import json
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char, c_char_p, c_int, c_size_t, c_void_p

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
OnEvent = CFUNCTYPE(c_bool, c_int, POINTER(c_char), c_size_t, c_void_p)
EVENT_TEXT = 0


def main(library: str, name: str, text: str) -> None:
    tokmill = ctypes.CDLL(library)
    tokmill.tokmill_last_error.restype = c_char_p
    model, chat = c_void_p(), c_void_p()
    pieces: list[str] = []

    def check(status: int) -> None:
        if status != 0:
            sys.exit(f"error {status}: {tokmill.tokmill_last_error().decode()}")

    def collect(kind: int, piece: "ctypes._Pointer[c_char]", length: int, _user: int | None) -> bool:
        if kind == EVENT_TEXT:
            pieces.append(ctypes.string_at(piece, length).decode())
        return True

    try:
        check(tokmill.tokmill_model_load(name.encode(), None, None, None, byref(model)))
        check(tokmill.tokmill_chat_new(model, b"Give the person's name and age as JSON.", byref(chat)))
        options = json.dumps({"json_schema": SCHEMA}).encode()
        check(tokmill.tokmill_chat_send(chat, text.encode(), options, OnEvent(collect), None))
    finally:
        tokmill.tokmill_chat_free(chat)
        tokmill.tokmill_model_free(model)
    person = json.loads("".join(pieces))
    print(f"name: {person['name']!r}, age: {person['age']}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
