<?php

// Renders pages, 30 calls deep, in the turns that crossover.py asks for.

$cpuSeconds = function (): float {
    $usage = getrusage();
    $microseconds = $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'];
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + $microseconds / 1e6;
};

$render = function (): string {
    $items = [];
    for ($index = 0; $index < 300; $index++) {
        $items[] = (object) ['name' => "item <$index>", 'price' => $index * 7919 % 1000];
    }
    usort($items, fn ($one, $other) => $one->price <=> $other->price);
    $rows = array_map(fn ($item) => '<li>' . htmlspecialchars($item->name) . " $item->price", $items);
    return preg_replace('/\s+/', ' ', implode("\n", $rows)) . json_encode($items);
};

// Each layer is a function of its own, in a file of its own, as in a framework.
$handler = $render;
for ($layer = 0; $layer < 15; $layer++) {
    $source = "<?php return new class { function handle$layer(\$next) { return \$next(); } };";
    $file = "layer-$layer-" . getmypid() . '.php';
    file_put_contents($file, $source);
    $method = (require $file)->{"handle$layer"}(...);
    $handler = fn () => $method($handler);
}

while (($line = fgets(STDIN)) !== false) {
    for ([$pages, $start] = [0, $cpuSeconds()]; $cpuSeconds() < $start + (float) $line; $pages++) {
        $handler();
    }
    echo 'pages_per_s=', $pages / ($cpuSeconds() - $start), "\n";
}
