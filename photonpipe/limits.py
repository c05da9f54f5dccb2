"""Sizes past which input is refused at once, before any memory is given to it."""

MAX_PIXELS = 4096 * 4096
MAX_BLOCK_FRAMES = 1 << 20
MAX_BLOCK_EVENTS = 1 << 24
MAX_MESSAGE_BYTES = 128 << 20
MAX_MODEL_BYTES = 512 << 20
MAX_CLASSES = 10_000
MAX_TEXT_BYTES = 64 << 20
