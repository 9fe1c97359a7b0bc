<?php

// Work of a known length in CPU time.

namespace Burning;

const STALL_MS = 20;
const AFTER_STALL_MS = 40;

function cpu_ms(): float
{
    $usage = getrusage();
    $seconds = $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'];
    return $seconds * 1e3 + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e3;
}

/** Calls $work for this much CPU time. It treats a stall as `burn.h` does. */
function repeat(float $ms, callable $work): void
{
    $now = cpu_ms();
    $end = $askedEnd = $now + $ms;
    while ($now < $end) {
        // The CPU clock needs a system call, so the wall clock times each round.
        $due = hrtime(true) + min($end - $now, STALL_MS / 4) * 1e6;
        do {
            $work();
        } while (hrtime(true) < $due);
        [$before, $now] = [$now, cpu_ms()];
        if ($now - $before > STALL_MS && $end === $askedEnd) {
            $end = max($end + $now - $before, $now + AFTER_STALL_MS);
            report_overrun($end - $askedEnd);
        }
    }
}

function report_overrun(float $ms): void
{
    // FPM runs a script in that script's folder, which is the test's too.
    if (file_exists('.overruns')) {
        file_put_contents('.overruns', sprintf("%.1f\n", $ms), FILE_APPEND);
    }
}

function step(int $number): int
{
    return $number * $number % 7;
}

function series(): int
{
    $total = 0;
    for ($number = 0; $number < 5000; $number++) {
        $total += step($number);
    }
    return $total;
}

function burn(float $ms): void
{
    repeat($ms, series(...));
}
