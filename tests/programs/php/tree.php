<?php

// Burns 300 ms in each of four places.

require 'burning.php';
require 'shop.php';

(new Shop\Cart())->total();
Shop\sorting();
Shop\resuming();
Shop\joining();
