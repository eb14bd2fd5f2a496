"""Writes and reads bags without rosbags: through the mcap packages, ROS 1's genpy, and sqlite3."""

import contextlib
import sqlite3
from types import SimpleNamespace

from mcap.reader import make_reader
from mcap_ros1.decoder import DecoderFactory as Ros1Decoder
from mcap_ros2.decoder import DecoderFactory
from mcap_ros2.writer import Writer

from yarpgpu import flow

START = 1_700_000_000_123_456_789
PERIOD = 33_333_333
DELAY = 5_000_001
_PARTS = {
    "std_msgs/Header": "builtin_interfaces/Time stamp\nstring frame_id",
    "builtin_interfaces/Time": "int32 sec\nuint32 nanosec",
    "sensor_msgs/RegionOfInterest": "uint32 x_offset\nuint32 y_offset\nuint32 height\n"
    "uint32 width\nbool do_rectify",
}
_FIELDS = {
    "Image": "uint32 height,uint32 width,string encoding,uint8 is_bigendian,uint32 step,uint8[] data",
    "CompressedImage": "string format,uint8[] data",
    "CameraInfo": "uint32 height,uint32 width,string distortion_model,float64[] d,float64[9] k,float64[9] r,"
    "float64[12] p,uint32 binning_x,uint32 binning_y,sensor_msgs/RegionOfInterest roi",
}
INFO = {
    **{"width": 8, "height": 6, "distortion_model": "plumb_bob", "d": [0.1, -0.2, 0.0, 0.0, 0.03]},
    "k": [9.0, 0.0, 4.0, 0.0, 8.0, 3.0, 0.0, 0.0, 1.0],
    "r": [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0],
    "p": [9.0, 0.0, 4.0, -0.45, 0.0, 8.0, 3.0, 0.0, 0.0, 0.0, 1.0, 0.0],
}


def image(array, encoding, padding=0, height=None):
    rows = [row.tobytes() + b"\xee" * padding for row in array]
    layout = {"height": height or len(array), "width": array.shape[1], "step": len(rows[0])}
    return {
        **layout,
        "encoding": encoding,
        "is_bigendian": int(array.dtype.byteorder == ">"),
        "data": b"".join(rows),
    }


def steady(topic, contents, start=START):
    return [(topic, start + n * PERIOD, fields) for n, fields in enumerate(contents)]


def write(path, entries, **options):
    """Each entry is a topic, a stamp and a message's fields."""
    parts = "".join(f"\n{'=' * 80}\nMSG: {name}\n{text}" for name, text in _PARTS.items())
    with path.open("wb") as file, Writer(file, **options) as writer:
        schemas = {
            name: writer.register_msgdef(
                f"sensor_msgs/msg/{name}", f"std_msgs/Header header,{text}".replace(",", "\n") + parts
            )
            for name, text in _FIELDS.items()
        }
        for n, (topic, stamp, fields) in enumerate(sorted(entries, key=lambda entry: entry[1])):
            name = "Image" if "step" in fields else "CameraInfo" if "k" in fields else "CompressedImage"
            header = {"stamp": {"sec": stamp // 10**9, "nanosec": stamp % 10**9}, "frame_id": "optique_é"}
            writer.write_message(
                topic, schemas[name], {"header": header, **fields}, (stamp or START + n) + DELAY
            )
    return path


def read(path):
    """Each topic's messages, with `recorded` and `stamp` in nanoseconds."""
    if path.is_dir():
        (path,) = (file for file in path.iterdir() if file.name != "metadata.yaml")
    topics = {}
    for topic, recorded, message in {".mcap": _mcap, ".db3": _sqlite, ".bag": _bag}[path.suffix](path):
        fields = {name.lower(): getattr(message, name) for name in message.__slots__}
        time = message.header.stamp
        stamp = time.to_nsec() if path.suffix == ".bag" else time.sec * 10**9 + time.nanosec
        topics.setdefault(topic, []).append(SimpleNamespace(**fields, recorded=recorded, stamp=stamp))
    return topics


def _mcap(path):
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_summary()
        for _, channel, message, decoded in reader.iter_decoded_messages():
            yield channel.topic, message.log_time, decoded


def _sqlite(path):
    query = """SELECT name, timestamp, data, type, encoded_message_definition, topics.id FROM messages
        JOIN topics ON topic_id = topics.id JOIN message_definitions ON topic_type = type
        ORDER BY messages.id"""
    factory = DecoderFactory()
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for topic, recorded, data, name, text, key in database.execute(query):
            schema = SimpleNamespace(id=key, name=name, encoding="ros2msg", data=text.encode())
            yield topic, recorded, factory.decoder_for("cdr", schema)(data)


def _sized(data):
    while data:
        size = int.from_bytes(data[:4], "little")
        assert len(data) >= 4 + size
        yield data[4 : 4 + size]
        data = data[4 + size :]


def _bag(path):
    factory, connections = Ros1Decoder(), {}

    def fields(data):
        return dict(bytes(field).split(b"=", 1) for field in _sized(data))

    def records(data):
        parts = _sized(data)
        for header, body in zip(map(fields, parts), parts, strict=True):
            if header[b"op"] == b"\3":
                assert any(header[b"index_pos"])
            elif header[b"op"] == b"\5":
                yield from records(body)
            elif header[b"op"] == b"\7":
                connections[header[b"conn"]] = fields(body)
            elif header[b"op"] == b"\2":
                about, time = connections[header[b"conn"]], memoryview(header[b"time"]).cast("I")
                name, text = about[b"type"].decode(), about[b"message_definition"]
                schema = SimpleNamespace(id=name, name=name, encoding="ros1msg", data=text)
                message = factory.decoder_for("ros1", schema)(bytes(body))
                assert message._md5sum == about[b"md5sum"].decode()
                yield about[b"topic"].decode(), time[0] * 10**9 + time[1], message

    return records(memoryview(path.read_bytes())[13:])


def play(gpu, source, got=None):
    got = [] if got is None else got
    pipe = flow.Pipeline(gpu)

    def note(frame):
        about = {"meta": frame.meta, "sequence": frame.sequence, "time": frame.timestamp}
        got.append(SimpleNamespace(array=frame.numpy(), **about))

    pipe.sink(note, pipe.add(source))
    pipe.run()
    return got


def record(gpu, source, sink, *stages):
    pipe = flow.Pipeline(gpu)
    node = pipe.add(source) if isinstance(source, flow.Component) else pipe.source(source)
    for stage in stages:
        node = pipe.stage(stage, node)
    pipe.add(sink, node)
    pipe.run()
