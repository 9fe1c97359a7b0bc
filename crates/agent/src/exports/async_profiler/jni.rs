//! The few functions of the Java Native Interface that the Java API needs.
//!
//! A method that gives `None` has left an exception pending.

use core::ffi::{CStr, c_char, c_int, c_void};

use super::bytes::Bytes;

pub const VERSION_1_6: c_int = 0x0001_0006;

/// A local reference, or null.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Object(usize);

/// A `JNINativeMethod`.
#[repr(C)]
pub struct NativeMethod {
    pub name: *const c_char,
    pub signature: *const c_char,
    pub function: *const c_void,
}

/// A `JavaVM *`. Only the JVM makes one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct VirtualMachine(*const *const usize);

/// A `JNIEnv *`. Only the JVM makes one, for the calling thread.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Env(*const *const usize);

/// Calls the function that the specification puts at an index of the interface's table.
macro_rules! jni {
    ($interface:ident[$index:literal]($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let table = *$interface.0;
        let function: unsafe extern "C" fn(Self $(, $type)*) -> $result =
            core::mem::transmute(*table.add($index));
        function($interface $(, $argument)*)
    }};
}

impl Object {
    pub fn non_null(self) -> Option<Self> {
        Some(self).filter(|object| object.0 != 0)
    }
}

impl VirtualMachine {
    /// # Safety
    /// It must be a `JavaVM *`.
    pub unsafe fn from_pointer(machine: *const core::ffi::c_void) -> Self {
        Self(machine.cast())
    }

    /// An address in the JVM's own library.
    pub fn code_address(self) -> u64 {
        // SAFETY: the table has `GetEnv` there.
        unsafe { *(*self.0).add(6) as u64 }
    }

    pub fn as_pointer(self) -> *const c_void {
        self.0.cast()
    }

    pub fn env(self) -> Option<Env> {
        let mut env = Env(core::ptr::null());
        // SAFETY: `GetEnv` writes one pointer.
        let status = unsafe { jni!(self[6](&mut env => &mut Env, VERSION_1_6 => c_int) -> c_int) };
        Some(env).filter(|_| status == 0)
    }
}

impl Env {
    fn unless_thrown<T>(self, value: T) -> Option<T> {
        // SAFETY: `ExceptionCheck` takes nothing.
        (unsafe { jni!(self[228]() -> u8) } == 0).then_some(value)
    }

    pub fn clear_exception(self) {
        // SAFETY: `ExceptionClear` takes nothing.
        unsafe { jni!(self[17]() -> ()) }
    }

    /// Runs `work` with room for local references, and then frees all that it has made.
    /// If the JVM has no such room, it runs nothing and leaves an exception pending.
    pub fn in_frame(self, work: impl FnOnce()) {
        // SAFETY: `PushLocalFrame`, and `PopLocalFrame` with nothing to keep.
        unsafe {
            if jni!(self[19](128 => c_int) -> c_int) == 0 {
                work();
                jni!(self[20](Object(0) => Object) -> Object);
            }
        }
    }

    pub fn class(self, name: &CStr) -> Option<Object> {
        // SAFETY: `FindClass` reads a C string.
        unsafe { jni!(self[6](name.as_ptr() => *const c_char) -> Object) }.non_null()
    }

    /// # Safety
    /// `class` must be one.
    unsafe fn method(self, class: Object, name: &CStr, signature: &CStr) -> Option<usize> {
        // SAFETY: `GetMethodID` reads a class and two C strings.
        let id = unsafe {
            jni!(self[33](class => Object, name.as_ptr() => *const c_char, signature.as_ptr() => *const c_char) -> usize)
        };
        Some(id).filter(|&id| id != 0)
    }

    /// # Safety
    /// The arguments must be those of the signature.
    pub unsafe fn construct(
        self,
        class: &CStr,
        signature: &CStr,
        arguments: &[Object],
    ) -> Option<Object> {
        let class = self.class(class)?;
        // SAFETY: `NewObjectA` reads as many arguments as the constructor has, a word each.
        unsafe {
            let method = self.method(class, c"<init>", signature)?;
            self.unless_thrown(
                jni!(self[30](class => Object, method => usize, arguments.as_ptr() => *const Object) -> Object),
            )
        }
    }

    /// # Safety
    /// The object must not be null, the arguments must be those of the signature, and the method
    /// must return an object.
    pub unsafe fn call(
        self,
        object: Object,
        name: &CStr,
        signature: &CStr,
        arguments: &[Object],
    ) -> Option<Object> {
        // SAFETY: `GetObjectClass`, and `CallObjectMethodA`, which reads arguments as above.
        unsafe {
            let method =
                self.method(jni!(self[31](object => Object) -> Object), name, signature)?;
            self.unless_thrown(
                jni!(self[36](object => Object, method => usize, arguments.as_ptr() => *const Object) -> Object),
            )
        }
    }

    /// # Safety
    /// The object must be of that class.
    pub unsafe fn long_field(self, object: Object, class: &CStr, name: &CStr) -> Option<u64> {
        let class = self.class(class)?;
        // SAFETY: `GetFieldID`, and `GetLongField` with a field that was found to be a `long`.
        unsafe {
            let field = jni!(self[94](class => Object, name.as_ptr() => *const c_char, c"J".as_ptr() => *const c_char) -> usize);
            (field != 0).then(|| jni!(self[101](object => Object, field => usize) -> u64))
        }
    }

    /// # Safety
    /// `array` must be one of objects.
    pub unsafe fn elements(self, array: Object) -> impl Iterator<Item = Object> {
        // SAFETY: `GetArrayLength`, and `GetObjectArrayElement` within that length.
        unsafe {
            let indices = 0..jni!(self[171](array => Object) -> c_int);
            indices.map_while(move |index| {
                self.unless_thrown(jni!(self[173](array => Object, index => c_int) -> Object))
            })
        }
    }

    pub fn byte_array(self, bytes: &[u8]) -> Option<Object> {
        // The JVM throws for the greatest length, as it should for any above that.
        let length = c_int::try_from(bytes.len()).unwrap_or(c_int::MAX);
        // SAFETY: `NewByteArray`, and `SetByteArrayRegion`, which reads that many bytes.
        unsafe {
            let array = jni!(self[176](length => c_int) -> Object).non_null()?;
            jni!(self[208](array => Object, 0 => c_int, length => c_int, bytes.as_ptr() => *const u8) -> ());
            self.unless_thrown(array)
        }
    }

    /// JNI's own conversions are for modified UTF-8, so strings go through this character set.
    fn utf8(self) -> Option<Object> {
        // SAFETY: `NewStringUTF` reads a C string.
        unsafe { jni!(self[167](c"UTF-8".as_ptr() => *const c_char) -> Object) }.non_null()
    }

    pub fn string(self, text: &[u8]) -> Option<Object> {
        let arguments = [self.byte_array(text)?, self.utf8()?];
        // SAFETY: the arguments are an array of bytes and a string.
        unsafe { self.construct(c"java/lang/String", c"([BLjava/lang/String;)V", &arguments) }
    }

    /// A string's UTF-8, and a NUL.
    ///
    /// # Safety
    /// `string` must be one, or null.
    pub unsafe fn text(self, string: Object) -> Option<Bytes> {
        if string.non_null().is_none() {
            return self.throw(c"java/lang/NullPointerException", b"");
        }
        // SAFETY: the method takes a string and gives an array of bytes. `GetArrayLength`, and
        // `GetByteArrayRegion`, which writes that many.
        unsafe {
            let array =
                self.call(string, c"getBytes", c"(Ljava/lang/String;)[B", &[self.utf8()?])?;
            let length = jni!(self[171](array => Object) -> c_int);
            let Ok(mut text) = Bytes::zeroed(length as usize + 1) else {
                return self.throw(c"java/lang/OutOfMemoryError", b"");
            };
            jni!(self[200](array => Object, 0 => c_int, length => c_int, text.as_mut_ptr() => *mut u8) -> ());
            self.unless_thrown(text)
        }
    }

    /// The class must be an exception's. The result is always `None`.
    pub fn throw<T>(self, class: &CStr, message: &[u8]) -> Option<T> {
        // SAFETY: the argument is a string, and `Throw` is given an exception.
        unsafe {
            let exception =
                self.construct(class, c"(Ljava/lang/String;)V", &[self.string(message)?])?;
            jni!(self[13](exception => Object) -> c_int);
        }
        None
    }

    /// Says whether it could. If not, the reason is the exception that is pending.
    ///
    /// # Safety
    /// `class` must be one, and the method's function must fit its signature.
    pub unsafe fn register(self, class: Object, method: &NativeMethod) -> bool {
        // SAFETY: `RegisterNatives` reads one method.
        unsafe { jni!(self[215](class => Object, method => &NativeMethod, 1 => c_int) -> c_int) };
        self.unless_thrown(()).is_some()
    }
}
