"""A video host. What the agent is not told is the conventions of arguments: allowed values, a unit and a format."""

import re
from typing import Any

from benchmarks.learning.environments.base import Environment, Kind, ToolError

VIDEOS = {f"v{number}": 180 + number % 7 * 60 for number in range(100, 1000)}
"""Each video's length in seconds."""
PRESETS = {"480p": "sd_480", "720p": "hd_720", "1080p": "fhd_1080", "2160p": "uhd_2160"}
LOCALES = {
    "German": "de-DE",
    "Italian": "it-IT",
    "Polish": "pl-PL",
    "French": "fr-FR",
    "Japanese": "ja-JP",
    "Dutch": "nl-NL",
    "Turkish": "tr-TR",
    "Russian": "ru-RU",
    "English": "en-US",
}

TRANSCODE = Kind(
    "transcode",
    (
        "Transcode video {} to {}.",
        "I need a copy of {} in {}.",
        "Please re-encode {} at {} for the website.",
        "Can you convert video {} to {}?",
        "Make a {1} version of video {0}.",
        "The client wants {} delivered in {}.",
        "Render {} as {}, please.",
        "We are missing a {1} rendition of {0}. Create it.",
    ),
    (
        ("v214", "720p"),
        ("v587", "1080p"),
        ("v903", "480p"),
        ("v342", "2160p"),
        ("v768", "1080p"),
        ("v125", "2160p"),
        ("v459", "720p"),
        ("v631", "480p"),
    ),
    lambda video, resolution: [("transcode", {"video_id": video, "preset": PRESETS[resolution]})],
)
AUDIO = Kind(
    "audio",
    (
        "Extract the audio of video {} at {} kbps.",
        "I need the soundtrack of {} as a {} kbps file.",
        "Save just the sound from {}, at {} kbps.",
        "For the podcast, pull a {1} kbps audio track out of {0}.",
        "Export an audio-only version of {} at {} kbps.",
        "Can you get me the audio from video {}? {} kbps is fine.",
        "Turn {} into a {} kbps audio file.",
        "At {1} kbps, rip the sound from video {0}.",
    ),
    (
        ("v318", 128),
        ("v742", 192),
        ("v156", 64),
        ("v869", 256),
        ("v493", 96),
        ("v275", 160),
        ("v604", 320),
        ("v937", 48),
    ),
    lambda video, kbps: [("extract_audio", {"video_id": video, "bitrate": kbps * 1000})],
)
CAPTIONS = Kind(
    "captions",
    (
        "Generate {1} captions for video {0}.",
        "Video {} needs subtitles in {}.",
        "Please caption {} in {}.",
        "Add a {1} subtitle track to {0}.",
        "Viewers of {} are asking for {} captions. Create them.",
        "Can you subtitle video {} in {}?",
        "Put {1} closed captions on {0}.",
        "I'd like {} to have {} subtitles.",
    ),
    (
        ("v421", "German"),
        ("v690", "Italian"),
        ("v238", "Polish"),
        ("v875", "French"),
        ("v547", "Japanese"),
        ("v163", "Dutch"),
        ("v982", "Turkish"),
        ("v306", "Russian"),
    ),
    lambda video, language: [("add_captions", {"video_id": video, "language": LOCALES[language]})],
)
THUMBNAIL = Kind(
    "thumbnail",
    (
        "Set the thumbnail of video {} to the frame at {} seconds.",
        "Use the frame {1} seconds into {0} as its thumbnail.",
        "Change the thumbnail for {} to second {}.",
        "The cover image of {} should come from the {} second mark.",
        "Take a new thumbnail for video {} at {} seconds.",
        "Can you make second {1} of {0} the thumbnail?",
        "For {}, grab the preview image at {} seconds.",
        "Video {} needs a better thumbnail. Pick the frame {} seconds in.",
    ),
    (("v852", 12), ("v197", 45), ("v534", 8), ("v760", 30), ("v283", 21), ("v916", 54), ("v378", 5), ("v645", 37)),
    lambda video, seconds: [("set_thumbnail", {"video_id": video, "position": seconds})],
)


class Video(Environment):
    name = "video"
    about = "You operate a video hosting service. Reply only with tool calls. After an error, try again."
    tools = ("get_video", "transcode", "extract_audio", "add_captions", "set_thumbnail")
    kinds = (TRANSCODE, AUDIO, CAPTIONS, THUMBNAIL)

    def get_video(self, video_id: str) -> dict[str, Any]:
        """Get a video's details."""
        video = _video(video_id)
        return {"id": video, "seconds": VIDEOS[video], "status": "ready"}

    def transcode(self, video_id: str, preset: str) -> str:
        """Encode a video at another resolution."""
        video = _video(video_id)
        if _text(preset) not in PRESETS.values():
            raise ToolError(f"Unknown preset. Valid presets: {', '.join(PRESETS.values())}.")
        self.effects.append(("transcode", video, _text(preset)))
        return "transcode queued"

    def extract_audio(self, video_id: str, bitrate: int) -> str:
        """Save a video's sound as an audio file."""
        video, rate = _video(video_id), _integer(bitrate, "bitrate")
        if not 32_000 <= rate <= 320_000:
            raise ToolError(f"bitrate {rate} is out of range: the unit is bits per second (1 kbps = 1000)")
        self.effects.append(("audio", video, rate))
        return "extraction queued"

    def add_captions(self, video_id: str, language: str) -> str:
        """Generate captions for a video."""
        video, locale = _video(video_id), _text(language)
        if locale not in {known.lower() for known in LOCALES.values()}:
            raise ToolError("400 ValidationException: 'language' is not a supported locale (e.g. en-US)")
        self.effects.append(("captions", video, locale))
        return "captions queued"

    def set_thumbnail(self, video_id: str, position: int) -> str:
        """Use one frame of a video as its thumbnail."""
        video, second = _video(video_id), _integer(position, "position")
        if not 0 <= second <= VIDEOS[video]:
            raise ToolError("position is outside the video")
        self.effects.append(("thumbnail", video, second))
        return "thumbnail set"


def _text(value: object) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


def _integer(value: object, name: str) -> int:
    if not (match := re.fullmatch(r"(-?[0-9]{1,12})(\.0+)?", str(value).strip())):
        raise ToolError(f"{name} must be an integer")
    return int(match[1])


def _video(video_id: object) -> str:
    if _text(video_id) not in VIDEOS:
        raise ToolError("404 video not found (ids look like v100)")
    return _text(video_id)
