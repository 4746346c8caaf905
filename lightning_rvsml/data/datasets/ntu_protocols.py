"""The classes of NTU RGB+D, and the ways in which the field splits its samples."""

from lightning_rvsml.data.datasets.ntu_format import parse_name

CLASSES = (
    "drink water", "eat meal/snack", "brushing teeth", "brushing hair", "drop", "pickup", "throw",
    "sitting down", "standing up (from sitting position)", "clapping", "reading", "writing",
    "tear up paper", "wear jacket", "take off jacket", "wear a shoe", "take off a shoe",
    "wear on glasses", "take off glasses", "put on a hat/cap", "take off a hat/cap", "cheer up",
    "hand waving", "kicking something", "reach into pocket", "hopping (one foot jumping)",
    "jump up", "make a phone call/answer phone", "playing with phone/tablet",
    "typing on a keyboard", "pointing to something with finger", "taking a selfie",
    "check time (from watch)", "rub two hands together", "nod head/bow", "shake head", "wipe face",
    "salute", "put the palms together", "cross hands in front (say stop)", "sneeze/cough",
    "staggering", "falling", "touch head (headache)", "touch chest (stomachache/heart pain)",
    "touch back (backache)", "touch neck (neckache)", "nausea or vomiting condition",
    "use a fan (with hand or paper)/feeling warm", "punching/slapping other person",
    "kicking other person", "pushing other person", "pat on back of other person",
    "point finger at the other person", "hugging other person", "giving something to other person",
    "touch other person's pocket", "handshaking", "walking towards each other",
    "walking apart from each other",
)  # fmt: skip
CLASSES_120 = (
    *CLASSES,
    "put on headphone", "take off headphone", "shoot at the basket", "bounce ball",
    "tennis bat swing", "juggling table tennis balls", "hush (quiet)", "flick hair", "thumb up",
    "thumb down", "make ok sign", "make victory sign", "staple book", "counting money",
    "cutting nails", "cutting paper (using scissors)", "snapping fingers", "open bottle",
    "sniff (smell)", "squat down", "toss a coin", "fold paper", "ball up paper", "play magic cube",
    "apply cream on face", "apply cream on hand back", "put on bag", "take off bag",
    "put something into a bag", "take something out of a bag", "open a box", "move heavy objects",
    "shake fist", "throw up cap/hat", "hands up (both hands)", "cross arms", "arm circles",
    "arm swings", "running on the spot", "butt kicks (kick backward)", "cross toe touch",
    "side kick", "yawn", "stretch oneself", "blow nose", "hit other person with something",
    "wield knife towards other person", "knock over other person (hit with body)",
    "grab other person's stuff", "shoot at other person with a gun", "step on foot", "high-five",
    "cheers and drink", "carry something with other person", "take a photo of other person",
    "follow other person", "whisper in other person's ear", "exchange things with other person",
    "support somebody with hand", "finger-guessing game (playing rock-paper-scissors)",
)  # fmt: skip

# Unseen classes, from 0. Those of Jasani and Mazagonwalla are scored on all their samples.
PAPER_UNSEEN = {"nearest": (14, 16, 43, 49, 58), "furthest": (10, 24, 41, 52, 55)}
UNSEEN_60 = {
    "synse_55_5": (10, 11, 19, 26, 56),
    "synse_48_12": (3, 5, 9, 12, 15, 40, 42, 47, 51, 56, 58, 59),
    "smie_1": (4, 19, 31, 47, 51),
    "smie_2": (12, 29, 32, 44, 59),
    "smie_3": (7, 20, 28, 39, 58),
}
UNSEEN_120 = {
    "synse_110_10": (4, 13, 37, 43, 49, 65, 88, 95, 99, 106),
    "synse_96_24": (
        5, 9, 11, 16, 18, 20, 22, 29, 35, 39, 45, 49, 59, 68, 70, 81, 84, 87, 93, 94, 104, 113,
        114, 119,
    ),
    "smie_1": (3, 18, 26, 38, 41, 60, 87, 99, 102, 110),
    "smie_2": (5, 12, 14, 15, 17, 42, 67, 82, 100, 119),
    "smie_3": (6, 20, 27, 33, 42, 55, 71, 97, 104, 118),
}  # fmt: skip

# The protocol that has so many training and test samples, without and with the listed bad ones.
PROTOCOL_BY_SIZES: dict[tuple[int, ...], str] = {
    (40_091, 16_487): "cross_subject",
    (40_320, 16_560): "cross_subject",
    (37_646, 18_932): "cross_view",
    (37_920, 18_960): "cross_view",
    (63_026, 50_919): "cross_subject",
    (54_468, 59_477): "cross_setup",
}

ONE_SHOT_EXAMPLES = tuple(
    f"S{1 if action <= 60 else 18:03}C003P008R001A{action:03}" for action in range(1, 121, 6)
)
_TRAINING_PERFORMERS = {
    1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38, 45, 46, 47, 49, 50,
    *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103,
}  # fmt: skip
_TRAINING_CAMERAS = {2, 3}


def is_training(name: str, protocol: str) -> bool:
    sample = parse_name(name)
    return {
        "cross_subject": sample.performer in _TRAINING_PERFORMERS,
        "cross_view": sample.camera in _TRAINING_CAMERAS,
        "cross_setup": sample.setup % 2 == 0,
        "one_shot": sample.action % 6 != 1,
    }[protocol]
