<?php

// Two loops that call nothing, so that neither stores its place. Prints the CPU time of each.

require 'burning.php';

$work = function (int $count): void {
    [$total, $start] = [0, Burning\cpu_ms()];
    for ($index = 0; $index < $count; $index++) {
        $total = ($total * 31 + $index) % 1000003; // first
    }
    $middle = Burning\cpu_ms();
    for ($index = 0; $index < 2 * $count; $index++) {
        $total = ($total * 37 + $index) % 999983; // second
    }
    echo $middle - $start, ' ', Burning\cpu_ms() - $middle, "\n";
};
for ($end = Burning\cpu_ms() + 1000; Burning\cpu_ms() < $end;) {
    $work(3000000);
}
