"""Threads with names that `threading` alone knows, which work and then sleep."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from burning import burn


def work():
    burn(40)
    time.sleep(0.1)


class Crowded(threading.Thread):
    """It has more attributes than an instance keeps without a dictionary."""

    def __init__(self):
        for number in range(40):
            setattr(self, f"attribute_{number}", number)
        super().__init__(target=work, name="crowded")


exposed = threading.Thread(target=work, name="exposed")
vars(exposed)["extra"] = 1
threads = [threading.Thread(target=work, name="a name of más than 15 bytes"), exposed, Crowded()]
for thread in threads:
    thread.start()
    thread.join()
with ThreadPoolExecutor(1, "loader") as pool:
    pool.submit(work).result()
