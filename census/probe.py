"""Runs inside an install: imports one package, uses it, and tries its other libraries.

It is given a JSON request and a file, to which it writes what it knows after each step, so that a
crash is blamed on the right one. It imports nothing but the standard library on its own account.
"""

import ctypes
import json
import os
import re
import sys
import traceback

# Raised by the census's own lines, these mean that the release has another interface.
_MISFITS = (AttributeError, TypeError, NameError, ImportError)


def main():
    request, result = json.loads(sys.argv[1]), {}
    del sys.argv[1]
    report = sys.argv.pop()

    def save():
        with open(report, "w") as file:
            json.dump(result, file)

    names = {"__name__": "__main__"}
    for stage, source in request["stages"].items():
        result["failed_at"] = stage
        save()
        try:
            numpy = "import numpy as np\n" if re.search(r"\bnp\.", source) else ""
            exec(compile(numpy + source, "<census>", "exec"), names)
        except BaseException as error:
            result.update(described(error))
            if not is_misfit(error):
                break
            result["misfit"] = f"{stage}: {result.pop('error')}"
        result["failed_at"] = None
        if result.get("misfit", "").startswith("import"):
            break
    result["loaded"] = loaded = mapped_libraries()
    save()
    if not result["failed_at"]:
        unloaded = [path for path in request["libraries"] if path not in loaded]
        result["later"] = {path: error for path in unloaded if (error := load_error(path))}
        save()
    os._exit(0)


def described(error):
    frames = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    inside = [path.partition("site-packages/")[2] for path in frames if "site-packages/" in path]
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and len(causes) < 5:
        causes.append(cause)
    texts = dict.fromkeys(f"{type(e).__name__}: {e}" for e in (error, causes[-1]))
    return {"error": " <- ".join(texts), "raised_in": inside[-1] if inside else ""}


def is_misfit(error):
    """Whether the error says nothing of the install: it needs a GPU, or other calls."""
    # The oracle's driver has no libraries for video.
    if re.search("cudaErrorNoDevice|libnvidia-encode|libnvcuvid", described(error)["error"]):
        return True
    innermost = traceback.extract_tb(error.__traceback__)[-1].filename
    is_about_names = re.search(
        r"No module|cannot import|attribute|argument|not defined", str(error)
    )
    return isinstance(error, _MISFITS) and innermost == "<census>" and bool(is_about_names)


def mapped_libraries():
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
    return sorted(path for path in paths if re.search(r"\.so(\.[0-9a-z]+)*$", path))


def load_error(path):
    """Returns the loader's error for this library, in a copy of the process as it is now."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            __import__("signal").alarm(20)
            ctypes.CDLL(path)
        except OSError as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        error = pipe.read()
    os.waitpid(child, 0)
    return error


if __name__ == "__main__":
    main()
