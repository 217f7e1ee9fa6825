//! The code at an address: its bytes, and its instructions.

use iced_x86::{Decoder, DecoderOptions};
use object::elf::{EM_386, EM_AARCH64, EM_X86_64};

use super::binary::Binary;
use super::{Scope, Symbolizer, jit};
use crate::binary::elf::Elf;
use crate::model::record::misc;

impl Symbolizer {
    /// The file that holds an address, and the address in its terms.
    fn file_at(&mut self, scope: Scope<'_>, mode: u16, ip: u64) -> Option<(&Elf, u64)> {
        match scope.locate(mode, ip) {
            (misc::KERNEL, _) => {
                let (image, slide) = self.kernel.image(&self.binaries.locator)?;
                Some((image, ip.wrapping_sub(slide)))
            }
            (_, map) => {
                let map = map.filter(|map| !jit::is_anonymous(map))?;
                let ready = |binary: &Binary| {
                    binary.file.as_ref().is_some_and(|file| !file.image.changed())
                };
                let open = |binary: &mut Binary, locator: &_| _ = binary.open(locator);
                let file = self.binaries.get(map, scope.pid, ready, open).0.file.as_ref()?;
                Some((file, file.layout.address(map, ip)?))
            }
        }
    }

    /// Fills the start of `out` with the code at an address, and says how much there was.
    pub fn code(&mut self, scope: Scope<'_>, mode: u16, ip: u64, out: &mut [u8]) -> Option<usize> {
        let (file, address) = self.file_at(scope, mode, ip)?;
        file.code(address, out)
    }

    /// The bytes of the one instruction at an address, for x86 and arm64.
    pub fn instruction(&mut self, scope: Scope<'_>, mode: u16, ip: u64) -> Option<Vec<u8>> {
        let (file, address) = self.file_at(scope, mode, ip)?;
        let mut bytes = [0; 15];
        let len = file.code(address, &mut bytes)?;
        let bytes = &bytes[..len];
        let x86 = |bits| {
            let instruction = Decoder::new(bits, bytes, DecoderOptions::NONE).decode();
            (!instruction.is_invalid()).then(|| instruction.len())
        };
        let len = match file.layout.machine {
            EM_X86_64 => x86(64)?,
            EM_386 => x86(32)?,
            EM_AARCH64 => 4,
            _ => return None,
        };
        bytes.get(..len).map(<[u8]>::to_vec)
    }
}
