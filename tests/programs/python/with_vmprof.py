"""Uses vmprof's interface, across a fork and in real time."""

import os
import threading
import time

import vmprof
from burning import burn, measured


def before_fork():
    burn(100)


def in_parent():
    burn(200)


def in_child():
    burn(200)


with open("out.prof", "w+b") as file:
    vmprof.enable(file.fileno(), period=0.001)
    assert vmprof.is_enabled() and vmprof.get_profile_path() == os.path.abspath("out.prof")
    before_fork()
    child = os.fork()
    if not child:
        measured("in_child", in_child)
        os._exit(0)
    measured("in_parent", in_parent)
    os.waitpid(child, 0)
    vmprof.disable()
    assert vmprof.read_profile(file).get_tree()["measured"]["in_parent"].count > 100
print("child", child)


def nap():
    time.sleep(0.2)


def while_inserted():
    vmprof.insert_real_time_thread()
    nap()


def once_removed():
    vmprof.remove_real_time_thread()
    nap()


def never_inserted():
    nap()


profiler = vmprof.Profiler()
with profiler.measure("real-time.prof", real_time=True):
    works = [never_inserted, lambda: (while_inserted(), once_removed())]
    threads = [threading.Thread(target=work) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
counts = {name.split(":")[1]: count for name, count in profiler.get_stats().top_profile()}
assert counts["while_inserted"] > 150 and counts["<module>"] > 350, counts
assert counts.get("once_removed", 0) < 50 and "never_inserted" not in counts, counts

for lines in [False, True] * 10:
    with open("brief.prof", "w+b") as file:
        vmprof.enable(file.fileno(), period=0.0001, lines=lines)
        burn(1)
        vmprof.disable()
        names = [name.split(":")[1] for name, _ in vmprof.read_profile(file).top_profile()]
    assert "enable" not in names and "disable" not in names, names
