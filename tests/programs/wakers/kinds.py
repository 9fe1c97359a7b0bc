"""For each way to wait, the main thread waits in `on_KIND` while another sleeps in `for_KIND`.

The first argument names the function to run, which for that is `kinds`.
"""

import os
import queue
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

SETTLE_SECONDS = 0.03
DELAY_MS = 200


def work_for(ms):
    start = time.monotonic()
    while time.monotonic() < start + ms / 1000:
        sum(range(1000))
    return (time.monotonic() - start) * 1000


def timed(name, wait, *arguments):
    start = time.monotonic()
    wait(*arguments)
    print(name, DELAY_MS, (time.monotonic() - start) * 1000, flush=True)


def in_thread(name, wait, work, wake):
    def waker():
        time.sleep(SETTLE_SECONDS)
        work()
        wake()

    thread = threading.Thread(target=waker)
    thread.start()
    timed(name, wait, thread)
    thread.join()


def for_lock():
    time.sleep(DELAY_MS / 1000)


def for_event():
    time.sleep(DELAY_MS / 1000)


def for_queue():
    time.sleep(DELAY_MS / 1000)


def for_join():
    time.sleep(DELAY_MS / 1000)


def for_future():
    time.sleep(SETTLE_SECONDS)
    time.sleep(DELAY_MS / 1000)


def kinds():
    lock, event, jobs = threading.Lock(), threading.Event(), queue.Queue()

    def on_lock(_):
        with lock:
            pass

    def on_event(_):
        event.wait()

    def on_queue(_):
        jobs.get()

    def on_join(thread):
        thread.join()

    def on_future(future):
        future.result()

    lock.acquire()
    in_thread("lock", on_lock, for_lock, lock.release)
    in_thread("event", on_event, for_event, event.set)
    in_thread("queue", on_queue, for_queue, lambda: jobs.put(1))
    in_thread("join", on_join, for_join, lambda: None)
    with ThreadPoolExecutor(1) as pool:
        timed("future", on_future, pool.submit(for_future))


def quick_task():
    work_for(100)


def slow_task():
    return work_for(1200)


def on_results(futures):
    return [future.result() for future in futures]


def pool():
    with ProcessPoolExecutor(2) as processes:
        on_results([processes.submit(time.sleep, 0.1) for _ in range(2)])
        start = time.monotonic()
        tasks = [slow_task] + [quick_task] * 5
        slow_ms = on_results([processes.submit(task) for task in tasks])[0]
        print("slow_task", slow_ms, (time.monotonic() - start) * 1000)


def hog(is_over):
    while not is_over:
        sum(range(1000))


def on_gil():
    for _ in range(20):
        time.sleep(0.001)


def gil():
    """Each sleep takes up to 4 ms, and is followed by 25 ms of waiting for the other thread."""
    sys.setswitchinterval(0.025)
    is_over = []
    thread = threading.Thread(target=hog, args=[is_over])
    thread.start()
    start = time.monotonic()
    on_gil()
    elapsed_ms = (time.monotonic() - start) * 1000
    print("gil", elapsed_ms - 20 * 4, elapsed_ms)
    is_over.append(True)
    thread.join()


def requests():
    """Two labelled requests each hand their work to a pool."""
    import softstep

    def serve(pool, work):
        pool.submit(lambda: (time.sleep(SETTLE_SECONDS), work(), work())).result()

    with ThreadPoolExecutor(1) as pool:
        for name, work in [("cart", for_lock), ("search", for_queue)]:
            start = time.monotonic()
            with softstep.labels(request=name):
                serve(pool, work)
            print(name, 2 * DELAY_MS, (time.monotonic() - start) * 1000)


def on_timer():
    time.sleep(0.3)


def on_peer(connection):
    connection.recv(1)


def outside(port):
    for name, wait, arguments in [
        ("peer", on_peer, [socket.create_connection(("127.0.0.1", int(port)))]),
        ("timer", on_timer, []),
    ]:
        start = time.monotonic()
        wait(*arguments)
        print(name, *[(time.monotonic() - start) * 1000] * 2)


def deadlock():
    accounts, audit, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def transfer():
        with accounts:
            both_hold_one.wait()
            audit.acquire()  # the teller stops here

    def review():
        with audit:
            both_hold_one.wait()
            accounts.acquire()  # the auditor stops here

    threading.Thread(target=transfer, name="teller").start()
    threading.Thread(target=review, name="auditor").start()
    print("pid", os.getpid(), flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
