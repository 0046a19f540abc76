"""A Genesis cartridge that keeps x, score and lives where Sonic does.

The real core and stable-retro's real Sonic integration run it. A white block runs at 8 pixels
a frame. B jumps for 24 frames and keeps the speed of the run-up. In every 1,024 pixels there is
an orange block that costs a life unless it is jumped, and 10 points of score.

    python tests/support/cartridge.py FOLDER     writes it as a custom integration
"""

import gzip
import struct
import sys
from pathlib import Path

GAME = "SonicTheHedgehog-Genesis-v0"
START_X = 80
# RAM from FF8000 up is reached with a sign-extended 16-bit address.
X, LIVES, SCORE_LOW, SPEED, AIR = 0xD008, 0xFE12, 0xFE28, 0xF000, 0xF002
CODE = 0x200
BRA, BCC, BCS, BNE, BEQ, BLE = 0x6000, 0x6400, 0x6500, 0x6600, 0x6700, 0x6F00


def words(*values):
    return b"".join(struct.pack(">H", value & 0xFFFF) for value in values)


def unless(branch, *body):
    """Run the body unless the branch is taken."""
    code = b"".join(body)
    return words(branch, len(code) + 2) + code


def either(branch, otherwise, taken):
    return unless(branch, otherwise, words(BRA, len(taken) + 2)) + taken


def video_control(*values):
    return b"".join(words(0x32BC, value) for value in values)  # move.w #value,(a1)


def video_data(*values):
    return b"".join(words(0x30BC, value) for value in values)  # move.w #value,(a0)


BOOT = [
    words(0x41F9, 0x00C0, 0x0000),  # lea video data port,a0
    words(0x43F9, 0x00C0, 0x0004),  # lea video control port,a1
    words(0x13FC, 0x40, 0x00A1, 0x0009),  # the pad's select line is an output,
    words(0x13FC, 0x40, 0x00A1, 0x0003),  # and high
    # Display and vertical interrupt on, the tables' addresses, 320 pixels wide, a stride of 2.
    video_control(0x8004, 0x8164, 0x8230, 0x8407, 0x857C, 0x8C81, 0x8D3F, 0x8F02),
    video_control(0xC000, 0) + video_data(0x0400, 0x0EEE),  # navy backdrop, white
    video_control(0xC022, 0) + video_data(0x008E),  # orange
    video_control(0x4020, 0),  # tiles 1 to 16 are solid:
    words(0x303C, 255) + video_data(0x1111) + words(0x51C8, -6),  # move.w #255,d0; dbra d0
    words(0x31FC, START_X, X),  # move.w #START_X,X
    words(0x11FC, 3, LIVES),  # move.b #3,LIVES
    words(0x46FC, 0x2000, 0x60FE),  # allow interrupts, and idle
]

ON_THE_GROUND = [
    words(0x0C41, 63),  # cmpi.w #63,d1
    unless(BCC, words(0x5338, LIVES)),  # subq.b #1,LIVES
    words(0x1039, 0x00A1, 0x0003),  # move.b pad,d0: a pressed button reads 0
    words(0x0800, 4),  # btst B
    either(
        BNE,
        words(0x31FC, 24, AIR),
        words(0x4278, SPEED)  # clr.w SPEED
        + words(0x0800, 3)  # btst RIGHT
        + unless(BNE, words(0x31FC, 8, SPEED))
        + words(0x0800, 2)  # btst LEFT
        + unless(BNE, words(0x31FC, -8, SPEED)),
    ),
]

EACH_FRAME = [
    words(0x3238, X, 0x0241, 1023),  # d1 = X & 1023
    words(0x343C, 736, 0x9441),  # d2 = 736 - d1, the hazard's column
    words(0x0441, 513),  # d1 -= 513, so that 0..62 touches the hazard
    words(0x363C, 288, 0x4A78, AIR),  # d3 = the hero's row; tst.w AIR
    either(BEQ, words(0x5378, AIR, 0x363C, 224), b"".join(ON_THE_GROUND)),  # AIR -= 1; d3 = 224
    words(0x3038, SPEED, 0xD178, X),  # X += SPEED
    words(0x3038, X, 0xE040, 0xE440, 0xC1FC, 10),  # d0 = (X >> 10) * 10
    words(0xB078, SCORE_LOW) + unless(BLE, words(0x31C0, SCORE_LOW)),  # keep the larger
    words(0x0C42, 480) + unless(BCS, words(0x7401)),  # a far hazard is parked off screen
    video_control(0x7800, 3),  # two sprites: row, size and link, palette and tile, column
    words(0x3083) + video_data(0x0F01, 0x0001, 192),
    video_data(288, 0x0F00, 0x2001) + words(0x3082),
    words(0x4E73),  # rte
]


def rom():
    boot = b"".join(BOOT)
    vectors = [0xFFFD00] + [CODE] * 63  # the stack, then every exception's handler
    vectors[30] = CODE + len(boot)  # vertical blank
    header = b"SEGA GENESIS".ljust(0xF0) + b"U".ljust(0x10)
    return (struct.pack(">64I", *vectors) + header + boot + b"".join(EACH_FRAME)).ljust(
        0x4000, b"\0"
    )


def build(integration):
    """Write the ROM and two levels. This takes the one emulator that a process may have."""
    import stable_retro as retro

    folder = Path(integration, GAME).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "rom.md").write_bytes(rom())
    retro.data.Integrations.add_custom_path(str(folder.parent))
    search = retro.data.Integrations.CUSTOM
    env = retro.RetroEnv(GAME, retro.State.NONE, inttype=search, render_mode=None)
    for _ in range(5):
        env.em.step()
    for act in (0, 1):
        env.set_value("act", act)
        (folder / f"GreenHillZone.Act{act + 1}.state").write_bytes(
            gzip.compress(env.em.get_state())
        )
    env.close()


if __name__ == "__main__":
    build(sys.argv[1])
