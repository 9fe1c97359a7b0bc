<?php

// Waits in several ways, prints how long for, works, and then waits for ever.

require 'burning.php';

$measure = function (string $name, callable $wait): void {
    $start = hrtime(true);
    for ($round = 0; $round < 5; $round++) {
        $wait();
    }
    echo $name, ' ', (hrtime(true) - $start) / 1e6, "\n";
};
$measure('usleep', fn () => usleep(60000));
$measure('proc_close', fn () => proc_close(proc_open(['sleep', '0.06'], [], $pipes)));
Burning\burn(300);

[$held, $wanted] = [fopen('lock', 'c'), fopen('lock', 'c')];
flock($held, LOCK_EX);
echo 'pid ', getmypid(), "\n";
(new Fiber(fn () => flock($wanted, LOCK_EX)))->start(); // for ever
