"""Measure the speed and the memory of face tracking, on a simulated 640 x 512 thermal video of two moving subjects."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import psutil

from crossface.data.decoding.video import open_video
from crossface.data.faces.detection import get_detector_weights
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.data.tracking.video_tracks import iter_tracks

RATE, LOOP_FRAME_COUNT = 30, 240
PIXEL_FORMATS = {"libx264": "yuv420p", "ffv1": "gray16le"}


def write_video(file: Path, codec: str, seconds: int) -> None:
    """Encode one loop of motion, and repeat its packets for `seconds`."""
    rng, options = np.random.default_rng(0), {"thermal": True, "smile": 0.0, "glasses": False}
    faces = [
        np.asarray(render_face(SyntheticSubject.sample(rng), rng, size=size, **options)[0], np.float32)  # type: ignore[arg-type]
        for size in (160, 96)
    ]
    with av.open(file, "w") as container:
        stream = container.add_stream(codec, rate=RATE, options={"preset": "veryfast"} if codec == "libx264" else {})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 640, 512, PIXEL_FORMATS[codec]
        packets = []
        for index in range(LOOP_FRAME_COUNT):
            phase = np.sin(2 * np.pi * index / LOOP_FRAME_COUNT)
            layers = []
            for face, x in zip(faces, (100 + 60 * phase, 440 - 60 * phase), strict=True):
                warp = cv2.getRotationMatrix2D((len(face) / 2,) * 2, 8 * phase, 1) + np.array([[0, 0, x], [0, 0, 180]])
                layers.append(cv2.warpAffine(face, warp, (640, 512), borderValue=float(faces[0][0, 0])))
            counts = np.maximum(*layers) + rng.normal(0, np.ptp(faces[0]) / 200, (512, 640))
            if codec == "ffv1":
                frame = av.VideoFrame.from_ndarray(counts.astype(np.uint16), "gray16le")
            else:
                levels = (counts - faces[0].min()) * 240 / np.ptp(faces[0])
                frame = av.VideoFrame.from_ndarray(levels.clip(0, 255).astype(np.uint8), "gray")
            packets += stream.encode(frame)
        packets += stream.encode()
        for start in range(0, seconds * RATE, LOOP_FRAME_COUNT):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, packet.is_keyframe
                copy.pts, copy.dts, copy.duration = packet.pts + start, packet.dts + start, 1
                container.mux(copy)


def main() -> None:
    """Print one line for each codec."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="the video's length; FFV1 takes 6 MB per second")
    parser.add_argument("--codecs", nargs="+", choices=PIXEL_FORMATS, default=list(PIXEL_FORMATS))
    parser.add_argument("--detector", type=Path, help="a YuNet file, instead of downloading it")
    arguments = parser.parse_args()
    weights, process = get_detector_weights(arguments.detector), psutil.Process()
    for codec in arguments.codecs:
        with TemporaryDirectory() as directory:
            write_video(file := Path(directory) / "video.mkv", codec, arguments.seconds)
            sizes, start, cpu_start = [], time.perf_counter(), time.process_time()
            with open_video(file) as video:
                tracks = iter_tracks(
                    video,
                    "thermal",
                    weights,
                    on_progress=lambda *_, sizes=sizes: sizes.append(process.memory_info().rss),
                )
                track_count = sum(1 for _ in tracks)
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
        first, second = (max(half) / 1e6 for half in np.array_split(sizes, 2))
        print(
            f"{codec}: {video.duration:.0f} s of video, {track_count} tracks in {wall:.1f} s, {cpu:.1f} s of CPU, "
            f"peak memory {first:.0f} MB in the first half and {second:.0f} MB in the second"
        )


if __name__ == "__main__":
    main()
