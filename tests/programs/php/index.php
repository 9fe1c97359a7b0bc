<?php

// A front controller. `/aaa/ID?ms=N` burns that long in `page_aaa`, and so for `/bbb`. Each request
// compiles only its own page, so without opcache the two take turns at the same addresses.

require 'burning.php';

$page = explode('/', $_SERVER['REQUEST_URI'])[1];
if ($page === 'aaa' || $page === 'bbb') {
    eval("function page_$page(\$ms) { Burning\\burn(\$ms); }");
    $before = Burning\cpu_ms();
    ("page_$page")($_GET['ms']);
    echo Burning\cpu_ms() - $before;
}
