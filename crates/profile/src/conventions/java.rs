//! HotSpot.

use super::WaitHint::{AskCaller, Child, Condition, Lock, Peer, Runtime, Sleep, Thread, Work};
use super::{COMPILING, Conventions, GARBAGE_COLLECTION, Patterns};
use crate::model::{Function, Language};

const MONITOR: &str = "[entering a monitor]";
const SAFEPOINT: &str = "[safepoint]";

pub static JAVA: Conventions = Conventions {
    language: Language::JAVA,
    stand_in: "[Java runtime]",
    modules: Patterns(&[
        "java",
        "javac",
        "libjvm.so",
        "libjli.so",
        "libjava.so",
        "libjimage.so",
        "libnet.so",
        "libnio.so",
        "libverify.so",
    ]),
    native_functions: Patterns::NONE,
    allocators: ALLOCATORS,
    is_plumbing,
    plain_names: &[
        (COLLECTOR, GARBAGE_COLLECTION),
        (Patterns(&["CompileBroker::invoke_compiler_on_method"]), COMPILING),
        (MONITOR_ENTRY, MONITOR),
        (Patterns(&["SafepointSynchronize::block", "SafepointSynchronize::begin"]), SAFEPOINT),
    ],
    library,
    housekeeping: Patterns(&[
        "java.lang.ref.Reference$ReferenceHandler.run",
        "java.lang.ref.Finalizer$FinalizerThread.run",
        "jdk.internal.ref.CleanerImpl.run",
        "java.lang.ProcessHandleImpl$1.run",
    ]),
    scheduler: Patterns::NONE,
    waits: &[
        (Patterns(&[MONITOR]), Lock),
        (Patterns(&[GARBAGE_COLLECTION, SAFEPOINT]), Runtime),
        (POOLS, Work),
        (JOINS, Thread),
        (CONDITIONS, Condition),
        (LOCKS, Lock),
        (PARKING, AskCaller),
        (Patterns(&["java.lang.Thread.sleep*"]), Sleep),
        (Patterns(&["java.lang.ProcessImpl.waitFor", "java.lang.UNIXProcess.waitFor"]), Child),
        (Patterns(&["sun.nio.ch.NioSocketImpl.*", "sun.nio.ch.Socket*", "java.net.*"]), Peer),
    ],
};

const ALLOCATORS: Patterns = Patterns(&[
    "os::malloc",
    "os::realloc",
    "AllocateHeap",
    "ReallocateHeap",
    "MemAllocator::*",
    "ThreadHeapSampler::*",
    "JvmtiExport::post_sampled_object_alloc",
    "JvmtiObjectAllocEventCollector::*",
    "JvmtiSampledObjectAllocEventCollector::*",
]);

const COLLECTOR: Patterns = Patterns(&[
    "GangWorker::run",
    "WorkerThread::run",
    "GCTaskThread::run",
    "ConcurrentGCThread::run",
    "ConcurrentMarkThread::run",
    "VM_GC_*",
    "VM_G1*",
    "VM_GenCollect*",
    "VM_Parallel*",
    "VM_Serial*",
    "VM_Shenandoah*",
    "VM_Z*",
    "*::do_collection_pause",
    "ZPageAllocator::alloc_page_stall",
    "JVM_GC",
]);

const MONITOR_ENTRY: Patterns = Patterns(&[
    "InterpreterRuntime::monitorenter*",
    "Runtime1::monitorenter",
    "SharedRuntime::complete_monitor_locking_C",
    "SharedRuntime::monitor_enter_helper",
    "jni_MonitorEnter",
]);

const POOLS: Patterns = Patterns(&[
    "java.util.concurrent.ThreadPoolExecutor.getTask",
    "java.util.concurrent.ForkJoinPool.awaitWork",
    "java.util.concurrent.ForkJoinPool.runWorker",
    "java.util.TimerThread.mainLoop",
    "*.accept",
    "*.accept0",
    "*.socketAccept",
    "*.implAccept",
    "*.timedAccept",
]);

const JOINS: Patterns = Patterns(&[
    "java.lang.Thread.join",
    "java.util.concurrent.FutureTask.awaitDone",
    "java.util.concurrent.CompletableFuture.waitingGet",
    "java.util.concurrent.CompletableFuture.timedGet",
    "java.util.concurrent.ForkJoinTask.awaitDone",
    "java.util.concurrent.ForkJoinTask.externalAwaitDone",
    "java.util.concurrent.CountDownLatch.await",
    "java.util.concurrent.CyclicBarrier.dowait",
    "*.awaitTermination",
    "*Queue.put",
]);

const CONDITIONS: Patterns = Patterns(&[
    "java.lang.Object.wait*",
    "*$ConditionObject.await*",
    "*Queue.take",
    "*Queue.poll",
    "*Deque.take*",
    "*Deque.poll*",
    "*Queue$DualNode.await",
    "java.util.concurrent.SynchronousQueue*",
]);

const LOCKS: Patterns = Patterns(&[
    "java.util.concurrent.locks.Reentrant*",
    "java.util.concurrent.locks.StampedLock*",
    "java.util.concurrent.Semaphore.*",
]);

const PARKING: Patterns = Patterns(&[
    "*.misc.Unsafe.park",
    "java.util.concurrent.locks.*",
    "java.util.concurrent.ForkJoinPool.managedBlock",
    "java.util.concurrent.ForkJoinPool.unmanagedBlock",
    "java.util.concurrent.ForkJoinPool.compensatedBlock",
    "java.util.concurrent.CompletableFuture$Signaller.block",
    "sun.nio.ch.Net.poll",
    "sun.nio.ch.NioSocketImpl.park",
]);

/// A stub, which alone has no class, or what the JVM generates to call a lambda or a method handle.
fn is_plumbing(function: &Function, file: Option<&str>) -> bool {
    const GENERATED: Patterns = Patterns(&[
        "*$$Lambda*",
        "java.lang.invoke.LambdaForm$*",
        "java.lang.invoke.DirectMethodHandle$Holder.*",
        "java.lang.invoke.DelegatingMethodHandle$Holder.*",
        "java.lang.invoke.Invokers$Holder.*",
    ]);
    let name = &function.name;
    GENERATED.matches(name)
        || file.is_none() && !name.contains(['.', '[', '#', ':']) && !is_allocation(name)
}

/// Whether a frame stands for the class of an object that its caller has allocated.
fn is_allocation(name: &str) -> bool {
    name.starts_with("new ")
}

/// Nothing in a class says whose it is, so these are the packages of the JDK and of common libraries.
const LIBRARIES: Patterns = Patterns(&[
    "java.*",
    "javax.*",
    "jakarta.*",
    "jdk.*",
    "sun.*",
    "com.sun.*",
    "kotlin*",
    "scala.*",
    "clojure.*",
    "groovy.*",
    "akka.*",
    "ch.qos.*",
    "com.fasterxml.*",
    "com.google.common.*",
    "com.google.gson.*",
    "com.google.protobuf.*",
    "com.mongodb.*",
    "com.mysql.*",
    "com.zaxxer.*",
    "io.grpc.*",
    "io.micrometer.*",
    "io.netty.*",
    "io.undertow.*",
    "io.vertx.*",
    "okhttp3.*",
    "okio.*",
    "org.apache.*",
    "org.codehaus.*",
    "org.eclipse.*",
    "org.glassfish.*",
    "org.gradle.*",
    "org.hibernate.*",
    "org.jboss.*",
    "org.junit.*",
    "org.postgresql.*",
    "org.slf4j.*",
    "org.springframework.*",
    "reactor.*",
    "redis.clients.*",
    "software.amazon.*",
]);

/// The start of the package: `java.util`, `org.apache.commons`.
fn library<'a>(function: &'a Function, _: Option<&'a str>) -> Option<&'a str> {
    // The method that allocates is the user's code, whoever's the class is.
    if is_allocation(&function.name) {
        return Some("new");
    }
    let name = Some(&function.name).filter(|name| LIBRARIES.matches(name))?;
    let parts = if Patterns(&["org.*", "com.*"]).matches(name) { 3 } else { 2 };
    let is_package = |part: &&str| part.starts_with(char::is_lowercase);
    let length: usize =
        name.split('.').take(parts).take_while(is_package).map(|part| part.len() + 1).sum();
    Some(&name[..length - 1])
}
